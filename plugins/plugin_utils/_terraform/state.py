"""Reads the resources of a Terraform or OpenTofu state. No error quotes the state, which holds secrets. Pure."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils._core.errors import FleetError
from ...module_utils._core.values import Json, dig
from .addresses import Address

# What reading a value of an unexpected shape raises. Their messages may quote it.
MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)
ADVICE = "Give a state file of version 4, or the output of `terraform show -json` or `tofu state pull`."
TAINTED = "it is tainted, so Terraform means to replace it. Apply or untaint it first"
DEPOSED = "a replacement of it is unfinished. Apply first"


@dataclass(frozen=True, eq=False)
class Resource:
    """One instance of a resource, or of a data source."""

    address: Address
    is_managed: bool
    # Its attributes, with None for each that the state marks as sensitive.
    values: Json = field(repr=False)
    # The same in full, for a provider that marks a whole document. Take only names from it.
    unmasked: Json = field(repr=False)
    # Why it cannot be imported, whatever it is.
    obstacle: str = ""
    # The provider's configuration, with its alias. `show -json` does not give it.
    provider: str = ""

    @property
    def type(self) -> str:
        return self.address.type

    def text(self, attribute: str) -> str:
        """Return an attribute that an import cannot do without."""
        if not (isinstance(value := self.values.get(attribute), str) and value):
            raise FleetError(f"its {attribute} is missing, or marked as sensitive")
        return value

    def parts(self, attribute: str, pattern: str) -> tuple[str, ...]:
        """Split an identifier into the pattern's groups."""
        if not (found := re.fullmatch(pattern, self.text(attribute))):
            raise FleetError(f"its {attribute} has an unknown form")
        return found.groups()


def parse_state(content: bytes, name: str) -> list[Resource]:
    # The error is raised outside any handler, or Ansible could print the parser's too.
    problem = "is not JSON"
    with contextlib.suppress(RecursionError, *MISSHAPEN):
        # From bytes, this reads UTF-16 and a byte-order mark too, as PowerShell writes them.
        document = json.loads(content)
        problem = "is not a Terraform state"
        if "encrypted_data" in document:
            problem = "is encrypted"
        elif "planned_values" in document:
            problem = "is a plan, and not a state"
        elif str(document.get("format_version")).startswith("1."):
            return _with_twins_barred(list(_shown(dig(document, "values", "root_module", default={}))))
        elif document.get("version") == 4 and "lineage" in document:
            return _with_twins_barred(list(_stored(document)))
        elif isinstance(document.get("version"), int) and "serial" in document:
            problem = f"is a state of version {document['version']}"
    raise FleetError(f"{name} {problem}. {ADVICE}")


def _stored(document: Json) -> Iterator[Resource]:
    for resource in document.get("resources") or ():
        for instance in resource["instances"]:
            address = Address.of(resource.get("module", ""), resource, instance.get("index_key"))
            values = attributes = dict(instance.get("attributes") or {})
            for path in instance.get("sensitive_attributes") or ():
                # An index is wrapped with its type, and an attribute's name is not.
                values = _masked_at(values, [dig(step, "value", "value", default=step["value"]) for step in path])
            obstacle = DEPOSED if instance.get("deposed") else TAINTED * (instance.get("status") == "tainted")
            provider = str(instance.get("provider") or resource.get("provider", ""))
            yield Resource(address, resource["mode"] == "managed", values or {}, attributes, obstacle, provider)


def _shown(module: Json) -> Iterator[Resource]:
    for resource in module.get("resources") or ():
        address = Address.of(module.get("address", ""), resource, resource.get("index"))
        attributes = dict(resource.get("values") or {})
        values = _masked_like(attributes, resource.get("sensitive_values"))
        obstacle = DEPOSED if resource.get("deposed_key") else TAINTED * bool(resource.get("tainted"))
        yield Resource(address, resource["mode"] == "managed", values or {}, attributes, obstacle)
    for child in module.get("child_modules") or ():
        yield from _shown(child)


def _masked_at(value: Any, path: list[Any]) -> Any:
    if path and isinstance(value, dict):
        return {key: _masked_at(each, path[1:]) if key == path[0] else each for key, each in value.items()}
    if path and isinstance(value, list) and isinstance(path[0], int):
        return [_masked_at(each, path[1:]) if index == path[0] else each for index, each in enumerate(value)]
    # The path ends here, or leads into a set, whose members have no index.
    return None


def _masked_like(value: Any, marks: Any) -> Any:
    if isinstance(value, dict) and isinstance(marks, dict):
        return {key: _masked_like(each, marks.get(key)) for key, each in value.items()}
    if isinstance(value, list) and isinstance(marks, list) and len(value) == len(marks):
        return list(map(_masked_like, value, marks))
    return None if marks is True else value


def _with_twins_barred(resources: list[Resource]) -> list[Resource]:
    """Bar the successor of a deposed object too. They share an address, so Terraform would forget both."""
    deposed = {each.address for each in resources if each.obstacle == DEPOSED}
    return [replace(each, obstacle=DEPOSED) if each.address in deposed else each for each in resources]
