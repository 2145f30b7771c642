"""Which actions and resources a call is authorised by, as AWS's service authorisation reference has them."""

from __future__ import annotations

from collections.abc import Iterator

from lab import permissions
from lab.calls import Call, Refusal

# In the User-Agent of a test's own calls, which are an administrator's.
ADMINISTRATOR = "lab-administrator"
S3_ACTIONS = {"HeadObject": "GetObject", "HeadBucket": "ListBucket", "ListObjectsV2": "ListBucket"}
ON_AN_INSTANCE = ("RunInstances", "StartInstances", "TerminateInstances")
ON_A_RESERVATION = (
    *("CreateCapacityReservation", "ModifyCapacityReservation", "CancelCapacityReservation"),
    *("PurchaseCapacityBlock", "PurchaseCapacityBlockExtension", "CreateTags", "DeleteTags"),
)


def authorise(call: Call) -> None:
    for action, resource in _needs(call):
        if not permissions.aws_allows(action, resource):
            code = {"ec2": "UnauthorizedOperation", "s3": "AccessDenied"}.get(call.service, "AccessDeniedException")
            raise Refusal(code, f"No identity-based policy allows the action {action} on {resource}.", 403)


def _needs(call: Call) -> Iterator[tuple[str, str]]:
    if call.service == "s3":
        path = "/".join(filter(None, (permissions.EXAMPLE_BUCKET, call.params["Key"])))
        yield f"s3:{S3_ACTIONS.get(call.operation, call.operation)}", f"arn:aws:s3:::{path}"
    elif call.operation in ON_AN_INSTANCE or any(each.startswith("i-") for each in call.params.get("Resources", ())):
        place = f"arn:aws:ec2:{call.region}:{call.account}"
        yield call.name, f"{place}:instance/*"
        if call.operation == "RunInstances":
            yield from (
                (call.name, f"{place}:{kind}/*") for kind in ("volume", "subnet", "security-group", "network-interface")
            )
            yield call.name, f"arn:aws:ec2:{call.region}::image/*"
        yield from (
            ("ec2:CreateTags", f"{place}:{each['ResourceType']}/*") for each in call.params.get("TagSpecifications", ())
        )
    elif call.service == "ssm":
        yield call.name, f"arn:aws:ssm:{call.region}::parameter{call.params['Name']}"
    elif call.operation in ON_A_RESERVATION:
        reservation = f"arn:aws:ec2:{call.region}:{call.account}:capacity-reservation/*"
        yield call.name, reservation
        if call.params.get("TagSpecifications"):
            yield "ec2:CreateTags", reservation
    elif call.name != "sts:GetCallerIdentity":
        yield call.name, "*"
