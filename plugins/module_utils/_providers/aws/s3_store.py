"""Journal records as S3 objects."""

from __future__ import annotations

from ..._core.errors import ServiceError
from ..._journal.store import Conflict, Stored, unconditional
from .client import Aws


class S3Store:
    unknown_version: str | None = f'"{"0" * 32}"'

    def __init__(self, aws: Aws, bucket: str, prefix: str) -> None:
        self._aws = aws
        self._bucket = bucket
        self._prefix = f"{prefix}/" if prefix else ""

    def locate(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}"

    def read(self, key: str) -> Stored | None:
        try:
            reply = self._aws.call("s3", "get_object", Bucket=self._bucket, Key=self._prefix + key)
        except ServiceError as error:
            if error.code == "NoSuchKey":
                return None
            raise self._explained(error) from error
        return Stored(reply["Body"], reply["ETag"])

    def swap(self, key: str, data: bytes, expected: str | None) -> str:
        condition = {"IfMatch": expected} if expected else {"IfNoneMatch": "*"}
        try:
            reply = self._aws.call(
                "s3", "put_object", False, Bucket=self._bucket, Key=self._prefix + key, Body=data, **condition
            )
        except ServiceError as error:
            if error.code in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                raise Conflict from error
            if error.code == "NotImplemented":
                raise unconditional(self) from error
            raise self._explained(error) from error
        return str(reply["ETag"])

    def keys(self, prefix: str) -> list[str]:
        request = {"Bucket": self._bucket, "Prefix": self._prefix + prefix}
        found: list[str] = []
        while True:
            try:
                page = self._aws.call("s3", "list_objects_v2", True, **request)
            except ServiceError as error:
                raise self._explained(error) from error
            found += [item["Key"].removeprefix(self._prefix) for item in page.get("Contents", [])]
            if not page.get("NextContinuationToken"):
                return sorted(found)
            request["ContinuationToken"] = page["NextContinuationToken"]

    def _explained(self, error: ServiceError) -> ServiceError:
        if error.transient:
            return error
        return ServiceError(
            f"Cannot use the journal at {self.locate('')}. The bucket must exist, and allow s3:GetObject, "
            f"s3:PutObject and s3:ListBucket. {error}",
            error.status,
            error.code,
        )
