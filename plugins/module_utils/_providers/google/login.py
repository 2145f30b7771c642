"""Signs in to Google Cloud: with an access token, a credentials file, or the application default credentials."""

from __future__ import annotations

import json
import re
import threading
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import env_fallback, missing_required_lib

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError, Unreachable
from ..._core.json_api import secret_from
from ..._core.values import Json

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
SIGN_IN = (
    "Check GOOGLE_OAUTH_ACCESS_TOKEN or GOOGLE_APPLICATION_CREDENTIALS, or run 'gcloud auth application-default login'."
)


def _option(kind: str, *variables: str, no_log: bool = False) -> Json:
    return {"type": kind, "fallback": (env_fallback, list(variables)), "no_log": no_log}


def _read_json(path: str) -> object:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise FleetError(f"Cannot read {path}: {error.strerror}. {SIGN_IN}") from None
    except ValueError:
        raise FleetError(f"{path} is not a Google credentials file, since it is not JSON. {SIGN_IN}") from None


# AWX's Google credential sets the GCE_ and GCP_ variables.
GOOGLE_OPTIONS: Json = {
    "google_project": _option("str", "GCP_PROJECT", "GCE_PROJECT", "GOOGLE_CLOUD_PROJECT"),
    "google_credentials_file": _option(
        "path", "GCP_SERVICE_ACCOUNT_FILE", "GCE_CREDENTIALS_FILE_PATH", "GOOGLE_APPLICATION_CREDENTIALS"
    ),
    "google_access_token": _option("str", "GOOGLE_OAUTH_ACCESS_TOKEN", "GCP_ACCESS_TOKEN", no_log=True),
    "gke_location": {"type": "str"},
}


class Login:
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._options, self._deadline = options, deadline
        self._lock = threading.Lock()

    @cached_property
    def project(self) -> str:
        project = (self._options["google_project"] or "").strip()
        if not (project or self._options["google_access_token"]):
            project = getattr(self._credentials, "project_id", "")
        if not re.fullmatch(r"([a-z0-9.-]+:)?[a-z0-9][a-z0-9-]*", project or ""):
            problem = f"'{project}' is no project id" if project else "No Google Cloud project is set"
            raise FleetError(f"{problem}. Set google_project (gke_project) to an id like acme-research.")
        return str(project)

    def header(self, renew: bool = False) -> str:
        """Return the Authorization header, for Google's APIs and for a cluster's alike."""
        if self._options["google_access_token"]:
            token = secret_from(self._options, "google_access_token", "GOOGLE_OAUTH_ACCESS_TOKEN", "Google token")
            return f"Bearer {token}"
        with self._lock:
            if renew or not self._credentials.valid:
                self._deadline.retry(self._refresh)
            return f"Bearer {self._credentials.token}"

    @cached_property
    def _credentials(self) -> Any:
        try:
            import google.auth
            from google.auth.exceptions import GoogleAuthError
        except ImportError:
            raise FleetError(missing_required_lib("google-auth")) from None
        path = self._options["google_credentials_file"]
        load: Any = partial(google.auth.load_credentials_from_dict, _read_json(path)) if path else google.auth.default
        try:
            return load(scopes=SCOPES)[0]
        except (GoogleAuthError, OSError, ValueError, AttributeError):
            # The library's own message can quote the file.
            problem = f"{path} is not a Google credentials file" if path else "No Google credentials were found"
            raise FleetError(f"{problem}. {SIGN_IN}") from None

    def _refresh(self) -> None:
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        try:
            self._credentials.refresh(partial(Request(), timeout=self._deadline.request_timeout))
        except TransportError:
            raise Unreachable("No answer from Google's sign-in. Check that this machine can reach it.") from None
        except GoogleAuthError as error:
            if error.retryable:
                raise ServiceError("Google's sign-in is failing. Run again later.", transient=True) from None
            raise FleetError(f"Google refused the credentials. {SIGN_IN}") from None
