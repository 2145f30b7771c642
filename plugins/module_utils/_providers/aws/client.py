"""Signed calls to AWS, with the SDK's own retries off and its errors put into words."""

from __future__ import annotations

import base64
import os
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

from ansible.module_utils.basic import env_fallback, missing_required_lib

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError, Throttled
from ..._core.limits import read_reply
from ..._core.values import Json


def _option(aliases: list[str], variables: list[str], **extra: Any) -> Json:
    return {"type": "str", "aliases": aliases, "fallback": (env_fallback, variables), **extra}


# The names and variables of amazon.aws, so that AWX's AWS credential works unchanged.
AWS_OPTIONS: Json = {
    "access_key": _option(
        ["aws_access_key_id", "aws_access_key"], ["AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY"], no_log=False
    ),
    "secret_key": _option(
        ["aws_secret_access_key", "aws_secret_key"], ["AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY"], no_log=True
    ),
    "session_token": _option(["aws_session_token"], ["AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"], no_log=True),
    "profile": _option(["aws_profile"], ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]),
    "region": _option(["aws_region"], ["AWS_REGION", "AWS_DEFAULT_REGION"]),
    "endpoint_url": _option(["aws_endpoint_url"], ["AWS_URL"]),
    "aws_ca_bundle": {"type": "path", "fallback": (env_fallback, ["AWS_CA_BUNDLE"])},
    "aws_config": {"type": "dict"},
}
# Separate, because modules that also talk to Kubernetes use validate_certs for that connection.
AWS_TLS_OPTION: Json = {"validate_certs": {"type": "bool", "default": True}}

THROTTLING_CODES = {"RequestLimitExceeded", "Throttling", "ThrottlingException", "TooManyRequestsException", "SlowDown"}
CREDENTIAL_CODES = {
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}
PERMISSION_CODES = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
# EC2 reports this with HTTP 500, although it is a definite answer.
NO_CAPACITY_CODE = "InsufficientInstanceCapacity"
# The Pricing API answers for every Region, and only a few host it.
PRICING_REGION = "us-east-1"
_LOGIN = ("access_key", "secret_key", "session_token", "profile", "region")
# A session is not safe to use from two threads.
_CREATING_CLIENT = threading.Lock()


class Aws:
    def __init__(self, options: Json, deadline: Deadline, validate_certs: bool = True) -> None:
        self._options = options
        self._deadline = deadline
        self._verify = (options["aws_ca_bundle"] or None) if validate_certs else False
        self._clients: dict[str, Any] = {}
        self._account = ""
        self._session = _open_session(*(options[name] or None for name in _LOGIN))
        self.region: str = self._session.region_name

    def account(self) -> str:
        self._account = self._account or str(self.call("sts", "get_caller_identity")["Account"])
        return self._account

    def call(self, service: str, operation: str, repeatable: bool = True, **request: Any) -> Json:
        """Make one API call. If it is not `repeatable` it is sent again only after throttling."""
        return self._deadline.retry(lambda: self._send(service, operation, request), repeatable)

    def pages(self, service: str, operation: str, key: str, **request: Any) -> Iterator[Any]:
        while True:
            page = self.call(service, operation, **request)
            yield from page.get(key, [])
            if not page.get("NextToken"):
                return
            request["NextToken"] = page["NextToken"]

    def choices(self, service: str, shape: str) -> list[str]:
        return list(self._client(service).meta.service_model.shape_for(shape).enum)

    def accepts(self, service: str, operation: str, parameter: str) -> bool:
        return parameter in self._client(service).meta.service_model.operation_model(operation).input_shape.members

    def eks_token(self, cluster: str) -> str:
        """Make a bearer token for an EKS cluster: a presigned STS request, which is never sent from here."""

        def name_the_cluster(request: Any, **_event: Any) -> None:
            request.headers["x-k8s-aws-id"] = cluster

        # The cluster accepts only a URL on a real STS host, so no endpoint override may reach this client.
        sts = self._client("sts", for_signing=True)
        sts.meta.events.register("before-sign.sts.GetCallerIdentity", name_the_cluster, unique_id="cluster")
        url = sts.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
        return "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")

    def _send(self, service: str, operation: str, request: Json) -> Json:
        from botocore import exceptions, parsers

        client = self._client(service)
        call = f"{service}:{client.meta.method_to_api_mapping[operation]}"
        try:
            reply: Json = getattr(client, operation)(**request)
            if "Body" in reply:
                reply["Body"] = read_reply(reply["Body"].read, "AWS")
        except exceptions.ClientError as error:
            raise _translate(call, error.response) from error
        except exceptions.SSLError as error:
            raise ServiceError(f"TLS failed for {call}: {error}. Check aws_ca_bundle and endpoint_url.") from error
        except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError) as error:
            raise ServiceError(
                f"No answer from {client.meta.endpoint_url} to {call}. Check the network, region and endpoint_url.",
                transient=True,
            ) from error
        except parsers.ResponseParserError as error:
            raise ServiceError(
                f"{client.meta.endpoint_url} gave an answer to {call} that is not AWS's. Check endpoint_url.",
                transient=True,
            ) from error
        except exceptions.BotoCoreError as error:
            raise ServiceError(f"Could not send {call}: {error}", code=type(error).__name__) from error
        return reply

    def _client(self, service: str, for_signing: bool = False) -> Any:
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError

        name = f"{service} signer" if for_signing else service
        with _CREATING_CLIENT:
            if name not in self._clients:
                settings = {
                    "connect_timeout": 5,
                    "read_timeout": self._deadline.request_timeout,
                    **(self._options["aws_config"] or {}),
                    # botocore would resend a purchase on HTTP 500. Only total_max_attempts counts the first try.
                    "retries": {"total_max_attempts": 1},
                    "ignore_configured_endpoint_urls": for_signing or None,
                }
                endpoint = (
                    os.environ.get(f"AWS_ENDPOINT_URL_{service.upper().replace('-', '_')}")
                    or self._options["endpoint_url"]
                )
                try:
                    self._clients[name] = self._session.client(
                        service,
                        region_name=PRICING_REGION if service == "pricing" else None,
                        endpoint_url=None if for_signing else endpoint or None,
                        verify=self._verify,
                        config=Config(**{key: value for key, value in settings.items() if value is not None}),
                    )
                except (BotoCoreError, TypeError, ValueError) as error:
                    raise FleetError(f"{error}. Check region, endpoint_url and aws_config.") from error
            return self._clients[name]


@cache
def _open_session(
    key: str | None, secret: str | None, token: str | None, profile: str | None, region: str | None
) -> Any:
    """Sign in. The modules of a series share the session, which takes long to read AWS's descriptions of its APIs."""
    # Imported here because it is slow, and a Kubernetes module that is given a kubeconfig never needs it.
    try:
        import boto3
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise FleetError(missing_required_lib("boto3")) from None

    if profile and key:
        raise FleetError("Both an AWS profile and an access key are set. Unset one, in the task or the environment.")
    try:
        session = boto3.Session(
            aws_access_key_id=key,
            aws_secret_access_key=secret,
            aws_session_token=token,
            profile_name=profile,
            region_name=(region or "").strip() or None,
        )
        credentials = session.get_credentials()
        if credentials is not None:
            credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise FleetError(f"Cannot load AWS credentials: {error}. Check the profile or the keys.") from error
    if credentials is None:
        raise FleetError(
            "No AWS credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or attach an AWS credential to the AWX job template."
        )
    if not session.region_name:
        raise FleetError("No AWS Region is set. Give region (eks_region in an inventory), or set AWS_REGION.")
    return session


def _translate(call: str, response: Json) -> ServiceError:
    code = response["Error"].get("Code") or ""
    status = response["ResponseMetadata"].get("HTTPStatusCode", 0)
    # Later lines of a signature error repeat the request, session token included.
    text = (response["Error"].get("Message") or "").partition("\n")[0].rstrip(".")
    message = f"AWS answered {call} with {code}: {text}."
    if code in THROTTLING_CODES:
        return Throttled(message, status, code)
    if code in CREDENTIAL_CODES:
        message += " Renew or correct the AWS credentials."
    elif code in PERMISSION_CODES:
        message += f" Allow {call} for this identity."
    return ServiceError(message, status, code, transient=status >= 500 and code != NO_CAPACITY_CODE)
