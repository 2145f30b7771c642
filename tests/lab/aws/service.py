"""The endpoint: it checks the signature, logs the call, runs the planted faults and picks the service."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any, Self
from urllib.parse import unquote

import boto3
from botocore.config import Config

from lab.aws import costs, iam, moto_services, wire
from lab.aws.books import Ec2Books
from lab.aws.ec2 import Ec2Api
from lab.aws.identity import ACCOUNT, OTHER_ACCOUNT, REGION, ZONES, Account, Signature, read_signature
from lab.calls import Call, CallLog, Hook, Match, Refusal
from lab.greeter import greeting
from lab.web import HangUp, Json, Reply, Request, json_reply, serving

# The code and status for each service.
_UNKNOWN_KEY = {
    "ec2": ("AuthFailure", 401),
    "eks": ("UnrecognizedClientException", 403),
    "fsx": ("UnrecognizedClientException", 400),
    **dict.fromkeys(costs.SERVICES, ("UnrecognizedClientException", 400)),
    "s3": ("InvalidAccessKeyId", 403),
    "ssm": ("UnrecognizedClientException", 400),
    "sts": ("InvalidClientTokenId", 403),
}
THROTTLED = {
    "ec2": ("RequestLimitExceeded", 503),
    "eks": ("TooManyRequestsException", 429),
    "fsx": ("ThrottlingException", 400),
    **dict.fromkeys(costs.SERVICES, ("ThrottlingException", 400)),
    "s3": ("SlowDown", 503),
    "ssm": ("ThrottlingException", 400),
    "sts": ("Throttling", 400),
}


class Aws(CallLog):
    account = ACCOUNT
    other_account = OTHER_ACCOUNT
    region = REGION
    zones = ZONES

    def __init__(self, books: Ec2Books | None = None) -> None:
        super().__init__()
        self.ec2 = books or Ec2Books()
        self.moto = moto_services.MotoServices()
        self._ec2_api = Ec2Api(self.ec2)
        self.launches = self._ec2_api.launches
        self.eks_clusters: dict[str, Json] = {}
        self.file_systems: dict[str, Json] = {}
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.url = f"http://127.0.0.1:{self._stack.enter_context(serving(self._answer))}"
        return self

    def __exit__(self, *_error: object) -> None:
        self._stack.close()

    def reset(self) -> None:
        self.clear_faults()
        self.forget_calls()
        self.launches.clear()
        self.ec2.reset()
        self.moto.reset()
        self.eks_clusters.clear()
        self.file_systems.clear()

    def client(self, service: str, account: Account = ACCOUNT) -> Any:
        """A boto3 client that sends each call once. Its calls are logged, and no policy limits them."""
        session = boto3.Session(account.access_key, account.secret_key, region_name=REGION)
        config = Config(retries={"total_max_attempts": 1}, proxies={}, user_agent_extra=iam.ADMINISTRATOR)
        return session.client(service, endpoint_url=self.url, config=config)

    def admit_ssh(self, port: int | None = None) -> int:
        """Make the security group that VMs get by default. With no port, every VM greets like SSH on a new one."""
        port = port or self._stack.enter_context(greeting(lambda: self.launches.settings.ssh_answers))
        self.launches.security_groups["gpufleet-ssh"] = port
        return port

    def add_bucket(self, name: str = "lab-journal") -> str:
        """Make a bucket, and return a journal URL in it."""
        self.moto.add_bucket(name)
        return f"s3://{name}/gpufleet"

    def add_subnets(self, cluster: str, zones: Sequence[str] = ZONES) -> None:
        self.moto.add_subnets(zones, {"karpenter.sh/discovery": cluster})

    def add_eks_cluster(self, name: str, endpoint: str, authority: bytes, version: str) -> None:
        self.add_subnets(name)
        subnets = [each for each, _zone, tags in self.moto.subnets() if tags["karpenter.sh/discovery"] == name]
        self.eks_clusters[name] = {
            "name": name,
            "arn": f"arn:aws:eks:{REGION}:{ACCOUNT.id}:cluster/{name}",
            "status": "ACTIVE",
            "version": version,
            "endpoint": endpoint,
            "certificateAuthority": {"data": base64.b64encode(authority).decode()},
            "resourcesVpcConfig": {"subnetIds": subnets},
            "computeConfig": {"enabled": False},
        }

    def add_file_system(self, zone: str, identifier: str = "fs-0123456789abcdef0") -> str:
        """An FSx for Lustre file system, in a cluster's subnet."""
        subnet = next(each for each, where, _tags in self.moto.subnets() if where == zone)
        self.file_systems[identifier] = {
            "FileSystemId": identifier,
            "FileSystemType": "LUSTRE",
            "Lifecycle": "AVAILABLE",
            "StorageCapacity": 1200,
            "SubnetIds": [subnet],
            "DNSName": f"{identifier}.fsx.{REGION}.amazonaws.com",
            "LustreConfiguration": {"MountName": "labmount"},
        }
        return identifier

    def throttle(self, match: Match = None, nth: int = 1, times: int | None = 1) -> Hook:
        def refuse(call: Call) -> None:
            code, status = THROTTLED[call.service]
            raise Refusal(code, "Request limit exceeded.", status)

        return self.before(match, refuse, nth, times)

    def _answer(self, request: Request) -> Reply:
        signature = read_signature(request)
        if signature is None or signature.service not in _UNKNOWN_KEY:
            return wire.error_reply("", Refusal("MissingAuthenticationToken", "Not signed for a known service.", 403))
        call = _identify(signature, request)
        self._record(call)
        try:
            _authenticate(signature)
            if call.service == "ec2":
                call.params = wire.ec2_params(call.params)
            if iam.ADMINISTRATOR not in request.headers.get("User-Agent", ""):
                iam.authorise(call)
            self._run_hooks("before", call)
            reply = call.reply = self._carry_out(call, request)
            self._run_hooks("after", call)
        except Refusal as refusal:
            call.error = refusal.code
            return wire.error_reply(call.service, refusal)
        except HangUp:
            call.error = "HangUp"
            raise
        return reply

    def _carry_out(self, call: Call, request: Request) -> Reply:
        try:
            reply = self._dispatch(call, request)
        except Refusal as refusal:
            call.error = refusal.code
            return wire.error_reply(call.service, refusal)
        call.acted = reply.status < 400
        if not call.acted:
            code = re.search(rb"<Code>(.*?)</Code>", reply.body)
            call.error = code[1].decode() if code else str(reply.status)
        return reply

    def _dispatch(self, call: Call, request: Request) -> Reply:
        if call.service == "s3" or (call.service == "ec2" and call.operation in moto_services.EC2_OPERATIONS):
            return self.moto.answer(call, request)
        if call.service == "ec2" and call.operation in self._ec2_api.operations:
            return wire.ec2_reply(call.operation, self._ec2_api.answer(call))
        if call.service in costs.SERVICES:
            return json_reply(costs.answer(call, self.ec2.settings))
        if call.name == "ssm:GetParameter":
            return json_reply(self.launches.parameter(call))
        if call.name == "eks:DescribeCluster":
            cluster = self.eks_clusters.get(call.params["name"])
            if not cluster or (call.account, call.region) != (ACCOUNT.id, REGION):
                raise Refusal("ResourceNotFoundException", f"No cluster found for name: {call.params['name']}.", 404)
            return json_reply({"cluster": cluster})
        if call.name == "fsx:DescribeFileSystems":
            if missing := [each for each in call.params["FileSystemIds"] if each not in self.file_systems]:
                raise Refusal("FileSystemNotFound", f"File system '{missing[0]}' does not exist.")
            return json_reply({"FileSystems": [self.file_systems[each] for each in call.params["FileSystemIds"]]})
        if call.name == "sts:GetCallerIdentity":
            caller = ACCOUNT if call.account == ACCOUNT.id else OTHER_ACCOUNT
            identity = f"<Account>{caller.id}</Account><Arn>{caller.arn}</Arn><UserId>{caller.access_key}</UserId>"
            result = f"<GetCallerIdentityResult>{identity}</GetCallerIdentityResult>"
            return wire.xml_reply(f"<GetCallerIdentityResponse>{result}</GetCallerIdentityResponse>")
        raise Refusal("InvalidAction", f"The lab does not serve {call.name}.")


def _authenticate(signature: Signature) -> None:
    code, status = _UNKNOWN_KEY[signature.service]
    if signature.account is None:
        raise Refusal(code, "The access key in the request is not valid.", status)
    if not signature.valid:
        code = "AuthFailure" if signature.service == "ec2" else "SignatureDoesNotMatch"
        raise Refusal(code, "The request's signature does not match its key.", status)


def _identify(signature: Signature, request: Request) -> Call:
    writes = request.method not in ("GET", "HEAD")
    params: Json
    if signature.service == "s3":
        bucket, _, key = unquote(request.path).lstrip("/").partition("/")
        operation = request.method.title() + ("Object" if key else "Bucket")
        operation = {"GetBucket": "ListObjectsV2", "PutBucket": "CreateBucket"}.get(operation, operation)
        params = {"Bucket": bucket, "Key": key, "Body": request.body}
    elif signature.service in (*costs.SERVICES, "fsx", "ssm"):
        operation, params = request.headers["X-Amz-Target"].partition(".")[2], json.loads(request.body)
        writes = False
    elif signature.service == "eks":
        named = re.fullmatch(r"GET /clusters/([^/]+)", route := f"{request.method} {request.path}")
        operation, params = ("DescribeCluster", {"name": unquote(named[1])}) if named else (route, {})
    else:
        params = wire.form(request.body)
        operation = params.get("Action", "")
        writes = not operation.startswith(("Describe", "Get")) and params.get("DryRun") != "true"
    account = signature.account.id if signature.account else ""
    return Call(signature.service, operation, params, writes, account, signature.region)
