"""The product's signature and the stand-in's, which share no code, and the vendor's config file."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._providers.crusoe.client import canonical_query, signature
from ansible_collections.gpufleet.core.plugins.module_utils._providers.crusoe.config import (
    CRUSOE_OPTIONS,
    DEFAULT_ENDPOINT,
    CrusoeConfig,
)
from lab.crusoe.signing import expected_signature

SECRET, MOMENT = "AAECAwQFBgcICQoLDA0ODw", "2026-01-02T03:04:05Z"
PROFILE = f'access_key_id = "id"\nsecret_key = "{SECRET}"\n'


def both_signatures(path, query):
    text = canonical_query(query)
    ours = signature(bytes(range(16)), "GET", path, text, MOMENT)
    return {ours, expected_signature(SECRET, "GET", f"{path}?{text}", MOMENT)}


def test_both_give_the_signature_that_openssl_gives():
    found = both_signatures("/v1/capacities", {"product_name": "a100.8x", "location": "us-east1-a"})
    assert found == {"M9KprlC70tBcJPUdDxG1QxourjBuTxobFKXUBlvywNE"}


def test_they_agree_on_awkward_text():
    assert len(both_signatures("/v1/a%20b", {"z": "a b;c&d=é~*", "a": "/"})) == 1


@pytest.fixture
def load(tmp_path, monkeypatch):
    def with_file(text, **options):
        monkeypatch.setenv("HOME", str(tmp_path))
        (tmp_path / ".crusoe").mkdir(exist_ok=True)
        (tmp_path / ".crusoe/config").write_text(text)
        return CrusoeConfig.load(dict.fromkeys(CRUSOE_OPTIONS) | options)

    return with_file


def test_options_beat_the_profile_and_the_retired_address_is_rewritten(load):
    text = f'profile = "a"\n[a]\n{PROFILE}default_project = "one"\n[b]\n{PROFILE}default_project = "two"\n'
    text += 'api_endpoint = "https://api.crusoecloud.com/v1alpha5"\n'
    assert load(text).project == "one"
    assert load(text, crusoe_project="three").project == "three"
    chosen = load(text, crusoe_profile="b")
    assert (chosen.project, chosen.endpoint) == ("two", DEFAULT_ENDPOINT)


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [
        ("", {}, "no Crusoe credentials"),
        (f"[default]\nsecret_key = {SECRET}\n", {}, r"not valid TOML \(at line 2\)"),
        (f"[default]\n{PROFILE}", {"crusoe_profile": "work"}, "no profile 'work'"),
        (f"[default]\n{PROFILE}", {"crusoe_secret_key": f"{SECRET}!"}, "not URL-safe base64"),
        (f"[default]\n{PROFILE}", {"crusoe_api_endpoint": "localhost"}, "not a plain URL"),
    ],
)
def test_bad_settings_are_named_without_the_secret(load, text, options, complaint):
    with pytest.raises(FleetError, match=complaint) as raised:
        load(text, **options)
    assert SECRET not in str(raised.value)
