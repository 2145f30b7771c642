"""A repository's key that its publisher renews under the same fingerprint, as the real gpg makes it."""

import subprocess

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._host.packages.model import Repository
from ansible_collections.gpufleet.core.plugins.module_utils._host.packages.openpgp import keys_in, trusted_key


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """The key with a subkey that expired in 2021, then with a second one, and then with a third."""
    home = tmp_path_factory.mktemp("g")

    def gpg(*arguments):
        command = ["gpg", "--batch", "--homedir", home, "--passphrase", "", *arguments]
        return subprocess.run(command, check=True, capture_output=True).stdout

    long_ago = ("--faked-system-time", "20200101T000000!")
    gpg(*long_ago, "--quick-generate-key", "publisher@example.invalid", "ed25519", "cert", "never")
    [fingerprint], found = keys_in(gpg("--export")), []
    for moment in (long_ago, (), ()):
        gpg(*moment, "--quick-add-key", fingerprint, "ed25519", "sign", "1y")
        found.append(gpg("--export"))
    subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)
    return Repository("http://lab.test/repository", "http://lab.test/key", fingerprint), *found


def unreachable(url):
    raise FleetError(f"Cannot fetch {url}.")


def test_an_expired_key_is_fetched_again_and_a_live_one_only_for_an_installation(keys):
    repository, expired, renewed, later = keys

    assert trusted_key(repository, expired, lambda _url: renewed) == renewed
    assert trusted_key(repository, renewed, lambda _url: later) == renewed
    assert trusted_key(repository, renewed, lambda _url: later, renew=True) == later


@pytest.mark.parametrize("download", [unreachable, lambda _url: b"<html>"])
def test_the_stored_key_stays_if_no_key_of_that_fingerprint_comes(keys, download):
    repository, expired, *_others = keys

    assert trusted_key(repository, expired, download) == expired
