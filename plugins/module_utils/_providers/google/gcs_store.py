"""Journal records as Google Cloud Storage objects. A version is a generation, since ETags guard only reads there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.deadline import Deadline
from ..._core.environment import variable
from ..._core.errors import FleetError, ServiceError
from ..._journal.store import Conflict, Stored
from ..._journal.stores.remote import CONNECT_SECONDS, T, failure, missing_library, retrying
from .login import SIGN_IN

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
_ADVICE = "The bucket must exist, and the credentials need the role Storage Object User on it."


class GcsStore:
    unknown_version: str | None = "1"

    def __init__(self, bucket: str, prefix: str, deadline: Deadline) -> None:
        self._prefix = f"{prefix}/" if prefix else ""
        self._deadline = deadline
        self._bucket = _connect().bucket(bucket)
        self._bucket_exists = False

    def locate(self, key: str) -> str:
        return f"gs://{self._bucket.name}/{self._prefix}{key}"

    def read(self, key: str) -> Stored | None:
        def download(**settings: Any) -> Stored:
            # A new handle each time, because one that has seen a generation asks for that one again.
            blob = self._bucket.blob(self._prefix + key)
            data = blob.download_as_bytes(**settings)
            if not blob.generation:
                raise FleetError(f"{self.locate(key)} came without a generation. Check what lies between us and GCS.")
            return Stored(data, str(blob.generation))

        try:
            return self._call(download)
        except ServiceError as error:
            if error.status != 404:
                raise
        # A missing bucket gives the same 404, and must not pass for an empty journal.
        if not self._bucket_exists:
            self.keys(key)
        return None

    def swap(self, key: str, data: bytes, expected: str | None) -> str:
        def upload(**settings: Any) -> str:
            blob = self._bucket.blob(self._prefix + key)
            blob.cache_control = "no-store"
            blob.upload_from_string(data, "application/json", if_generation_match=int(expected or 0), **settings)
            return str(blob.generation)

        try:
            return self._call(upload, repeatable=False)
        except ServiceError as error:
            if error.status == 412:
                raise Conflict from error
            raise

    def keys(self, prefix: str) -> list[str]:
        blobs = self._call(lambda **settings: list(self._bucket.list_blobs(prefix=self._prefix + prefix, **settings)))
        self._bucket_exists = True
        return sorted(blob.name.removeprefix(self._prefix) for blob in blobs)

    def _call(self, request: Callable[..., T], repeatable: bool = True) -> T:
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.cloud.storage.exceptions import DataCorruption  # type: ignore[import-untyped]
        from urllib3.exceptions import HTTPError

        def send(timeout: float) -> T:
            try:
                return request(retry=None, timeout=(CONNECT_SECONDS, timeout))
            except GoogleAPICallError as error:
                raise failure(self, int(error.code or 500), type(error).__name__, _ADVICE) from error
            except (TransportError, DataCorruption, HTTPError, OSError) as error:
                raise failure(self, None, type(error).__name__, _ADVICE) from error
            except GoogleAuthError as error:
                raise FleetError(f"Google refused the credentials for {self.locate('')}. {SIGN_IN}") from error

        return retrying(self._deadline, send, repeatable)


def _connect() -> Any:
    try:
        import google.auth
        import google.cloud.storage.exceptions  # type: ignore[import-untyped]  # new in version 3
        from google.auth.exceptions import GoogleAuthError
        from google.cloud.storage import Client
        from google.oauth2.credentials import Credentials
    except ImportError:
        raise missing_library("Google Cloud Storage", "google-cloud-storage>=3") from None

    token = variable("GOOGLE_OAUTH_ACCESS_TOKEN", "GCP_ACCESS_TOKEN")
    try:
        credentials = Credentials(token) if token else google.auth.default(_SCOPES)[0]  # type: ignore[no-untyped-call]
    except (GoogleAuthError, OSError, ValueError) as error:
        raise FleetError(f"No usable Google credentials were found for the journal. {SIGN_IN}") from error
    # Objects need no project, and without the explicit None the client would go looking for one.
    return Client(project=None, credentials=credentials)
