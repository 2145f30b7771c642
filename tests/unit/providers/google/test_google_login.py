"""Reading Google's credentials file."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._providers.google.login import GOOGLE_OPTIONS, Login

# The library warns of every loader that takes any kind of credentials.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
USER = {"type": "authorized_user", "client_id": "id", "client_secret": "sesame", "refresh_token": "token"}


def credentials(path):
    return Login(dict.fromkeys(GOOGLE_OPTIONS) | {"google_credentials_file": str(path)}, Deadline(1))._credentials


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_is_read_as_windows_saves_it(tmp_path, encoding):
    (path := tmp_path / "key.json").write_text(json.dumps(USER), encoding)
    assert credentials(path).refresh_token == "token"


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "No such file"), (json.dumps(USER)[:-1], "it is not JSON"), ('["sesame"]', "not a Google credentials")],
)
def test_what_is_wrong_with_the_file_is_named_and_not_quoted(tmp_path, text, cause):
    if text:
        (tmp_path / "key.json").write_text(text)
    with pytest.raises(FleetError, match=cause) as refusal:
        credentials(tmp_path / "key.json")
    assert "sesame" not in str(refusal.value)
