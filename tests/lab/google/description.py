"""Holds the Container API's requests and replies against its Discovery document, where the test data has it."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from lab.web import Json

_METHODS = {
    "get_cluster": "clusters.get",
    "list_pools": "clusters.nodePools.list",
    "create_pool": "clusters.nodePools.create",
    "get_pool": "clusters.nodePools.get",
    "update_pool": "clusters.nodePools.update",
    "delete_pool": "clusters.nodePools.delete",
    "set_size": "clusters.nodePools.setSize",
    "set_autoscaling": "clusters.nodePools.setAutoscaling",
    "set_management": "clusters.nodePools.setManagement",
    "list_operations": "operations.list",
    "get_operation": "operations.get",
}
_TYPES = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,), "array": (list,)}
_FORMATS = {"int64": r"-?\d+", "google-duration": r"\d+(\.\d+)?s"}


def departures(operation: str, part: str, document: Json) -> list[str]:
    """List what is wrong with an operation's "request" or "response"."""
    if not (directory := os.environ.get("GPUFLEET_TEST_DATA")) or operation not in _METHODS:
        return []
    discovery = resource = _discovery(directory)
    *path, method = _METHODS[operation].split(".")
    for name in ("projects", "locations", *path):
        resource = resource["resources"][name]
    schema = resource["methods"][method].get(part, {"type": "object"})
    return list(_compare(discovery["schemas"], schema, document, part))


@functools.cache
def _discovery(directory: str) -> Json:
    return json.loads(Path(directory, "gke", "container.v1.json").read_text())


def _compare(schemas: Json, schema: Json, value: object, place: str) -> Iterator[str]:
    schema = schemas[schema["$ref"]] if "$ref" in schema else schema
    if schema["type"] == "any" or value is None:
        return
    if type(value) not in _TYPES.get(schema["type"], (dict,)):
        yield f"{place}: {value!r} is not of the type {schema['type']}"
    elif isinstance(value, dict):
        for key, each in value.items():
            if field := schema.get("properties", {}).get(key) or schema.get("additionalProperties"):
                yield from _compare(schemas, field, each, f"{place}.{key}")
            else:
                yield f'{place}: Unknown name "{key}"'
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _compare(schemas, schema["items"], each, f"{place}[{index}]")
    elif value not in schema.get("enum", [value]):
        yield f"{place}: {value!r} is not one of {schema['enum']}"
    elif (pattern := _FORMATS.get(schema.get("format"))) and not re.fullmatch(pattern, str(value)):
        yield f"{place}: {value!r} is not in the format {schema['format']}"
