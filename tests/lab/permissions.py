"""The permissions that the manual publishes, which are all that the lab gives the product."""

from __future__ import annotations

import functools
import json
import re
from fnmatch import fnmatchcase

import yaml

from lab.system import REPOSITORY
from lab.web import Json

# The bucket in the manual's policy, for which a user puts their own.
EXAMPLE_BUCKET = "acme-ops"


@functools.cache
def _block(heading: str) -> str:
    page = (REPOSITORY / "docs/iam.md").read_text()
    return re.search(rf"^## {heading}\n.*?^```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1]


def aws_statements() -> list[Json]:
    return json.loads(_block("AWS"))["Statement"]


def aws_allows(action: str, resource: str) -> bool:
    def listed(statement: Json) -> list[str]:
        return statement["Resource"] if isinstance(statement["Resource"], list) else [statement["Resource"]]

    return any(
        action in each["Action"] and any(fnmatchcase(resource, pattern) for pattern in listed(each))
        for each in aws_statements()
    )


def azure_actions() -> set[str]:
    """In lower case, since Azure ignores it."""
    return {action.lower() for action in json.loads(_block("Azure"))["Actions"]}


@functools.cache
def google_permissions() -> frozenset[str]:
    return frozenset(yaml.safe_load(_block("Google Cloud"))["includedPermissions"])


def kubernetes_objects() -> list[Json]:
    return list(yaml.safe_load_all(_block("Kubernetes")))
