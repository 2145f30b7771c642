"""Checks requests against NVIDIA's own API descriptions, where GPUFLEET_TEST_DATA has them."""

from __future__ import annotations

import json
import os
import re
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator

from lab.web import Json

FILES = {"6.2": "openapi-6.2.10.json", "6.3": "openapi-6.3.1.json"}


@cache
def description(version: str) -> Json | None:
    data = os.environ.get("GPUFLEET_TEST_DATA")
    path = Path(data or "", "osmo", FILES.get(version, "openapi-main-2026-08.json"))
    return json.loads(path.read_text()) if data and path.exists() else None


def violations(version: str, method: str, path: str, query: dict[str, list[str]], body: Json | None) -> list[str]:
    if (document := description(version)) is None:
        return []
    operations = [
        methods[method.lower()]
        for route, methods in document["paths"].items()
        if method.lower() in methods and re.fullmatch(re.sub(r"{\w+}", "[^/]+", route), path)
    ]
    if not operations:
        return [f"there is no {method} {path}"]

    def problems(schema: Json, value: object) -> list[str]:
        validator = Draft202012Validator({**schema, "components": document["components"]})
        return [error.message for error in validator.iter_errors(value)]

    known = {each["name"]: each["schema"] for each in operations[0].get("parameters", []) if each["in"] == "query"}
    found = [f"unknown parameter {name}" for name in query if name not in known]
    required = (each for each in operations[0].get("parameters", []) if each["in"] == "query" and each.get("required"))
    found += [f"missing parameter {each['name']}" for each in required if each["name"] not in query]
    for name in query.keys() & known.keys():
        is_list = '"array"' in json.dumps(known[name])
        is_text = '"string"' in json.dumps(known[name])
        found += problems(
            known[name], query[name] if is_list else query[name][0] if is_text else json.loads(query[name][0])
        )
    if expected := operations[0].get("requestBody"):
        found += problems(expected["content"]["application/json"]["schema"], body)
    return found
