"""Users' own health rules, as JMESPath expressions. They run on the controller, which has the library."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...module_utils._core.errors import FleetError, unknown_key
from ...module_utils._core.values import Json

try:
    import jmespath  # type: ignore[import-untyped]
    from jmespath.exceptions import JMESPathError  # type: ignore[import-untyped]
except ImportError:
    HAS_JMESPATH = False
else:
    HAS_JMESPATH = True

KEYS = ("expression", "name", "message", "severity")


@dataclass(frozen=True)
class Rule:
    name: str
    compiled: Any
    message: str
    severity: str

    def breach(self, host: Json) -> str | None:
        try:
            answer = self.compiled.search(host)
        except (JMESPathError, TypeError) as error:
            raise FleetError(f"The rule '{self.name}' cannot be evaluated: {_brief(error)}. Correct it.") from None
        # A misspelt field gives null, which must not pass for an answer.
        if not isinstance(answer, bool):
            shown = json.dumps(answer)[:80]
            raise FleetError(f"The rule '{self.name}' gives {shown}, and must give true or false. Check its fields.")
        return None if answer else f"The host breaks the rule '{self.name}'. {self.message}".strip()


def compile_rules(rules: Sequence[object]) -> list[Rule]:
    if rules and not HAS_JMESPATH:
        raise FleetError("Rules need the Python package jmespath on the controller. Run 'pip install jmespath'.")
    return [_compile({"expression": rule} if isinstance(rule, str) else rule) for rule in rules]


def _compile(rule: object) -> Rule:
    if not isinstance(rule, Mapping):
        raise FleetError(f"The rule {rule!r} must be a JMESPath expression, or a mapping with an expression.")
    for key in rule:
        if key not in KEYS:
            raise unknown_key(str(key), KEYS, "a rule")
    expression = str(rule.get("expression") or "")
    name, severity = str(rule.get("name") or expression), rule.get("severity", "fail")
    if severity not in ("fail", "warn"):
        raise FleetError(f"The rule '{name}' has the severity {severity!r}. Use 'fail' or 'warn'.")
    try:
        return Rule(name, jmespath.compile(expression), str(rule.get("message") or ""), severity)
    except JMESPathError as error:
        raise FleetError(f"The rule '{name}' is not valid JMESPath: {_brief(error)}. Correct it.") from None


def _brief(error: Exception) -> str:
    return str(error).splitlines()[0][:200].rstrip(".:")
