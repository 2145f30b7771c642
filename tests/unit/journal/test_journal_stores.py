"""The store that needs no server, and how a location becomes a store."""

import subprocess
import sys
from pathlib import Path

import ansible
import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from lab.system import REPOSITORY
from unit.journal.test_journal_contract import KEY, StoreContract, connect, save_once, use_only

AWX = {"JOB_ID": "42", "AWX_HOST": "https://awx.invalid"}
SECRET = "c2VjcmV0c2VjcmV0"


class TestDirectory(StoreContract):
    @pytest.fixture
    def url(self, monkeypatch, tmp_path):
        use_only(monkeypatch, tmp_path, {})
        return str(tmp_path / "journal")

    @pytest.fixture
    def missing_url(self, url, tmp_path):
        (tmp_path / "a-file").touch()
        return str(tmp_path / "a-file" / "journal")


@pytest.mark.parametrize("location", [None, "journal", "file:///srv/journal", "file:///srv/journal?durable=false"])
def test_a_directory_is_refused_under_awx(monkeypatch, tmp_path, location):
    use_only(monkeypatch, tmp_path, AWX)

    with pytest.raises(FleetError, match=r"vanish with the job.*\?durable=true"):
        connect(location)


def test_the_refusal_gives_a_url_that_insists(monkeypatch, tmp_path):
    use_only(monkeypatch, tmp_path, AWX)
    with pytest.raises(FleetError) as caught:
        connect(str(tmp_path / "a mount"))

    url = str(caught.value).split()[-1]
    with pytest.raises(FleetError, match="Check the mount"):
        connect(url)
    (tmp_path / "a mount").mkdir()

    assert save_once(url) == {"saved": True}
    assert (tmp_path / "a mount" / KEY).exists()


def test_a_batch_job_is_not_awx(monkeypatch, tmp_path):
    use_only(monkeypatch, tmp_path, {"JOB_ID": "42"})

    assert connect(None).locate("") == str(tmp_path / ".local/state/gpufleet/journal")


@pytest.mark.parametrize(
    "url",
    [
        "s3://",
        f"s3://key:{SECRET}@bucket/x",
        "azblob://account",
        f"azblob://account/container?sig={SECRET}",
        f"https://account.blob.invalid/container?sig={SECRET}",
        f"AccountName=acme;AccountKey={SECRET};BlobEndpoint=https://acme.invalid",
        f"AccountName=acme;AccountKey={SECRET}",
        "s3:/bucket/x",
        "gs:bucket",
        "gs:///prefix",
        "hcp://acme",
        "hcp://acme/journal/prefix",
        "hcp://acme/..",
        f"hcp://acme/journal?token={SECRET}",
        "k8s://Name_Space",
        "k8s://ops/a/b",
        "file://relative",
    ],
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(FleetError, match="cannot live at") as caught:
        connect(url)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"AZURE_STORAGE_CONNECTION_STRING": SECRET}, "is malformed"),
        (
            {"AZURE_STORAGE_CONNECTION_STRING": f"AccountName=other;AccountKey={SECRET};BlobEndpoint=http://a.invalid"},
            "the environment leads to other",
        ),
        ({"AZURE_SECRET": SECRET}, "Set AZURE_CLIENT_ID and AZURE_TENANT"),
    ],
)
def test_bad_azure_credentials_are_refused_before_any_request(monkeypatch, tmp_path, variables, message):
    use_only(monkeypatch, tmp_path, variables)

    with pytest.raises(FleetError, match=message) as caught:
        connect("azblob://acme/ops")
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("token", ["", f"{SECRET}\n{SECRET}"])
def test_a_kubernetes_host_without_a_usable_token_is_not_passed_over(monkeypatch, tmp_path, token):
    use_only(monkeypatch, tmp_path, {"K8S_AUTH_HOST": "https://cluster.invalid", "K8S_AUTH_API_KEY": token})

    with pytest.raises(FleetError, match="needs a token") as caught:
        connect("k8s://ops")
    assert SECRET not in str(caught.value)


def test_each_client_is_needed_only_by_its_own_store(tmp_path):
    """With -S, Python sees none of the installed libraries but Ansible, which is linked in."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/ansible").symlink_to(Path(ansible.__file__).parent)
    script = """
import sys
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._providers.stores import open_store
for url in sys.argv[1:]:
    try:
        print(open_store(url, None, None).keys(""))
    except FleetError as error:
        print(error)
"""
    urls = [tmp_path / "journal", "azblob://acme/ops", "gs://acme-ops", "k8s://ops"]
    variables = {"PYTHONPATH": f"{REPOSITORY}/collections:{tmp_path}/site"}
    variables |= {"K8S_AUTH_HOST": "https://cluster.invalid", "K8S_AUTH_API_KEY": SECRET}
    output = subprocess.check_output([sys.executable, "-S", "-c", script, *urls], env=variables, text=True)

    hints = [line.rpartition(" -m pip install ")[2] for line in output.splitlines()]
    assert hints[:3] == ["[]", "azure-storage-blob", "'google-cloud-storage>=3'"]
    assert "library (urllib3)" in hints[3]
