"""Journal records as Azure block blobs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.deadline import Deadline
from ..._core.environment import variable
from ..._core.errors import FleetError, ServiceError
from ..._journal.store import Conflict, Stored
from ..._journal.stores.remote import CONNECT_SECONDS, T, failure, missing_library, retrying

_NAME = "Azure Blob Storage"
_ADVICE = "The container must exist, and the credentials need the role Storage Blob Data Contributor on it."


class AzureBlobStore:
    unknown_version: str | None = '"0x8D0000000000000"'

    def __init__(self, account: str, container: str, prefix: str, deadline: Deadline) -> None:
        self._root = f"azblob://{account}/{container}"
        self._prefix = f"{prefix}/" if prefix else ""
        self._deadline = deadline
        self._container = _connect(account).get_container_client(container)

    def locate(self, key: str) -> str:
        return f"{self._root}/{self._prefix}{key}"

    def read(self, key: str) -> Stored | None:
        def download(timeout: float) -> Stored:
            blob = self._container.download_blob(self._prefix + key, read_timeout=timeout)
            return Stored(blob.readall(), blob.properties.etag)

        try:
            return self._call(download)
        except ServiceError as error:
            if error.code == "BlobNotFound":
                return None
            raise

    def swap(self, key: str, data: bytes, expected: str | None) -> str:
        from azure.core import MatchConditions

        blob = self._container.get_blob_client(self._prefix + key)
        condition = {"etag": expected, "match_condition": MatchConditions.IfNotModified} if expected else {}

        def upload(timeout: float) -> str:
            # Without `overwrite` the client sends If-None-Match: *.
            return str(blob.upload_blob(data, overwrite=bool(expected), read_timeout=timeout, **condition)["etag"])

        try:
            return self._call(upload, repeatable=False)
        except ServiceError as error:
            if error.code in ("ConditionNotMet", "BlobAlreadyExists", "BlobNotFound"):
                raise Conflict from error
            raise

    def keys(self, prefix: str) -> list[str]:
        def listing(timeout: float) -> list[str]:
            blobs = self._container.list_blobs(name_starts_with=self._prefix + prefix or None, read_timeout=timeout)
            return sorted(blob.name.removeprefix(self._prefix) for blob in blobs)

        return self._call(listing)

    def _call(self, request: Callable[[float], T], repeatable: bool = True) -> T:
        from azure.core.exceptions import AzureError, ClientAuthenticationError

        def send(timeout: float) -> T:
            try:
                return request(timeout)
            except AzureError as error:
                status, code = getattr(error, "status_code", None), getattr(error, "error_code", None)
                if isinstance(error, ClientAuthenticationError) and not code:
                    raise FleetError(
                        f"Cannot sign in to Azure for the journal at {self.locate('')}. Check AZURE_CLIENT_ID, "
                        "AZURE_TENANT and AZURE_SECRET, or any AZURE_STORAGE_ variable that is set, or run 'az login'."
                    ) from error
                if not status or status < 300:
                    raise failure(self, None, type(error).__name__, _ADVICE) from error
                raise failure(self, status, str(getattr(code, "value", code) or ""), _ADVICE) from error

        return retrying(self._deadline, send, repeatable)


def _connect(account: str) -> Any:
    try:
        from azure.storage.blob import BlobServiceClient
    except ImportError:
        raise missing_library(_NAME, "azure-storage-blob") from None

    settings: dict[str, Any] = {"retry_total": 0, "connection_timeout": CONNECT_SECONDS}
    connection = variable("AZURE_STORAGE_CONNECTION_STRING")
    try:
        if not connection:
            url = variable("AZURE_STORAGE_SERVICE_ENDPOINT") or f"https://{account}.blob.core.windows.net"
            service = BlobServiceClient(url, _credential(account), **settings)
        else:
            service = BlobServiceClient.from_connection_string(connection, **settings)
    except ValueError:
        source = "AZURE_STORAGE_CONNECTION_STRING" if connection else "An AZURE_ variable"
        raise FleetError(f"{source} is malformed, so the journal cannot be opened. Copy it again.") from None
    # A journal in another account would look empty, and everything would seem still to be bought.
    if service.account_name not in (None, account):
        raise FleetError(
            f"The journal is in the storage account {account}, but the environment leads to {service.account_name}. "
            "Correct or unset AZURE_STORAGE_CONNECTION_STRING and AZURE_STORAGE_SERVICE_ENDPOINT."
        )
    return service


def _credential(account: str) -> Any:
    if key := variable("AZURE_STORAGE_KEY"):
        return {"account_name": account, "account_key": key}
    if signature := variable("AZURE_STORAGE_SAS_TOKEN"):
        return signature
    try:
        from azure import identity
    except ImportError:
        raise missing_library(_NAME, "azure-identity") from None
    # AWX and azure.azcollection use the first of each pair of names, and azure-identity the second.
    tenant, secret = variable("AZURE_TENANT", "AZURE_TENANT_ID"), variable("AZURE_SECRET", "AZURE_CLIENT_SECRET")
    if not secret:
        return identity.DefaultAzureCredential()
    if not (tenant and variable("AZURE_CLIENT_ID")):
        raise FleetError("An Azure client secret is set without its owner. Set AZURE_CLIENT_ID and AZURE_TENANT too.")
    return identity.ClientSecretCredential(tenant, variable("AZURE_CLIENT_ID"), secret)
