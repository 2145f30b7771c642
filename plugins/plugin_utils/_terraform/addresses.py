"""The address of a resource's instance, as people read it and as HCL spells it. Pure."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from ...module_utils._core.values import Json

NAME = r"[^\W\d][\w-]*"
KEY = r'\[(?:\d+|"(?:[^"\\]|\\.)*")\]'
LONGEST_KEY = 100


@dataclass(frozen=True)
class Address:
    # As the state spells it, which is HCL: module.pools["a"].module.gpu. Empty in the root module.
    module: str
    type: str
    name: str
    # A number under `count`, and text under `for_each`.
    key: int | str | None

    @classmethod
    def of(cls, module: str, resource: Json, key: object) -> Address:
        """Make an address from a state's fields. They end up in HCL, so anything but names and keys is refused."""
        is_module = not module or re.fullmatch(rf"(?:module\.{NAME}(?:{KEY})?\.)+", f"{module}.")
        are_names = all(re.fullmatch(NAME, resource[part]) for part in ("type", "name"))
        if not (is_module and are_names and (key is None or isinstance(key, (int, str)))):
            raise ValueError("not an address")
        return cls(module, resource["type"], resource["name"], key)

    @property
    def block(self) -> str:
        """Return the address of its block in the configuration, which stands for all instances in all modules."""
        return re.sub(KEY, "", self._in_full)

    @property
    def is_hidden(self) -> bool:
        """Say whether a key is kept out of the output."""
        return str(self) != self._in_full

    def __str__(self) -> str:
        return re.sub(KEY, lambda key: "[...]" if _may_be_document(key[0]) else key[0], self._in_full)

    @property
    def _in_full(self) -> str:
        key = json.dumps(self.key, ensure_ascii=False).replace("${", "$${").replace("%{", "%%{")
        instance = self.name if self.key is None else f"{self.name}[{key}]"
        return ".".join(filter(None, (self.module, self.type, instance)))


def _may_be_document(key: str) -> bool:
    """A `for_each` over manifests has each whole manifest as a key, with its secrets."""
    escapes = set(re.findall(r"\\(.)", key))
    return len(key) > LONGEST_KEY or not key.isprintable() or not escapes <= {'"', "\\"}
