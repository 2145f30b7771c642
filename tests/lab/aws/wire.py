"""AWS's wire formats. EC2's names and types come from the API description that botocore ships."""

from __future__ import annotations

import functools
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

import botocore.session
from botocore.model import OperationModel, OperationNotFoundError, ServiceModel, Shape

from lab.calls import Refusal
from lab.web import Json, Reply, json_reply

_SCALARS = {"integer": int, "long": int, "boolean": "true".__eq__, "timestamp": datetime.fromisoformat}


def form(body: bytes) -> dict[str, str]:
    return dict(parse_qsl(body.decode(), keep_blank_values=True))


def ec2_params(fields: dict[str, str]) -> Json:
    """A request's fields, shaped as boto3's arguments."""
    shape = _operation(fields.get("Action", "")).input_shape
    params: Json = _read(shape, fields, "") or {}
    for name in shape.required_members:
        if name not in params:
            raise Refusal("MissingParameter", f"The request must contain the parameter {name}")
    return params


def ec2_reply(operation: str, result: Json) -> Reply:
    shape = _operation(operation).output_shape
    return xml_reply(f"<{operation}Response>{_write(shape, result) if shape else ''}</{operation}Response>")


def xml_reply(document: str, status: int = 200) -> Reply:
    return Reply(status, document.encode(), {"Content-Type": "text/xml"})


def error_reply(service: str, refusal: Refusal) -> Reply:
    if service in ("fsx", "ssm"):
        return json_reply({"__type": refusal.code, "Message": refusal.message}, refusal.status)
    if service in ("eks", "pricing", "servicequotas"):
        return json_reply({"message": refusal.message}, refusal.status, {"x-amzn-ErrorType": refusal.code})
    error = f"<Error><Code>{refusal.code}</Code><Message>{escape(refusal.message)}</Message></Error>"
    envelope = {"ec2": "<Response><Errors>{}</Errors></Response>", "s3": "{}"}
    return xml_reply(envelope.get(service, "<ErrorResponse>{}</ErrorResponse>").format(error), refusal.status)


@functools.cache
def _model() -> ServiceModel:
    return botocore.session.get_session().get_service_model("ec2")


def _operation(name: str) -> OperationModel:
    try:
        return _model().operation_model(name)
    except OperationNotFoundError:
        raise Refusal("InvalidAction", f"The action {name} is not valid for this web service.") from None


def _read(shape: Shape, fields: dict[str, str], path: str) -> Any:
    if path and not any(key == path or key.startswith(f"{path}.") for key in fields):
        return None
    if shape.type_name == "structure":
        members = {}
        for name, member in shape.members.items():
            spelling = member.serialization.get("queryName") or member.serialization.get("name", name)
            members[name] = _read(member, fields, f"{path}.{spelling[0].upper()}{spelling[1:]}".lstrip("."))
        return {name: value for name, value in members.items() if value is not None}
    if shape.type_name == "list":
        items: list[Any] = []
        while (item := _read(shape.member, fields, f"{path}.{len(items) + 1}")) is not None:
            items.append(item)
        return items
    return _SCALARS.get(shape.type_name, str)(fields[path])


def _write(shape: Shape, value: Any) -> str:
    if shape.type_name == "structure":
        return "".join(_element(shape.members[name], name, item) for name, item in value.items() if item is not None)
    if shape.type_name == "list":
        return "".join(_element(shape.member, "item", item) for item in value)
    if shape.type_name == "timestamp":
        return str(value.isoformat(timespec="milliseconds").replace("+00:00", "Z"))
    return str(value).lower() if shape.type_name == "boolean" else escape(str(value))


def _element(shape: Shape, default_name: str, value: Any) -> str:
    name = shape.serialization.get("name", default_name)
    return f"<{name}>{_write(shape, value)}</{name}>"
