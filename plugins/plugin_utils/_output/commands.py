"""Commands that a person can paste, with this run's inventory and login filled in."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping

import yaml
from ansible import constants as C
from ansible import context
from ansible.parsing.splitter import parse_kv

from ...module_utils._core.environment import under_awx
from .._settings.variables import VARIABLES

_FLAGS = {
    "remote_user": "--user",
    "private_key_file": "--private-key",
    "vault_password_files": "--vault-password-file",
    "vault_ids": "--vault-id",
}
_PROMPTS = {"ask_pass": "--ask-pass", "become_ask_pass": "--ask-become-pass", "ask_vault_pass": "--ask-vault-pass"}
# Without these a command would act on another fleet.
_IDENTITY = ("gpufleet_name", "gpufleet_journal", "gpufleet_moved_from", "ansible_user")
# These are good for one run.
_SPENT = ("gpufleet_plan", "gpufleet_plan_file", "gpufleet_approved_plan")


def playbook(name: str, *arguments: str) -> str:
    """Write the command for a playbook. It carries none of this run's consents over."""
    return shlex.join(["ansible-playbook", f"gpufleet.core.{name}", *_own_arguments(_IDENTITY), *arguments])


def this_run_again(name: str, *arguments: str) -> str:
    """Write the command that repeats this run, with every variable that it was given and that is no secret."""
    shown = [key for key, rules in VARIABLES.items() if not rules.get("no_log") and key not in _SPENT]
    own = [*_own_arguments([*_IDENTITY, *shown]), *_tags()]
    return shlex.join(["ansible-playbook", f"gpufleet.core.{name}", *own, *arguments])


def consent_flags(needs: Iterable[str]) -> list[str]:
    """Write the arguments that give what a refusal asked for. Work is waited for, and never interrupted."""
    values = {f"gpufleet_{option}": "wait" if option == "when_busy" else "true" for option in sorted(needs)}
    return [word for name, value in values.items() if name in VARIABLES for word in ("-e", f"{name}={value}")]


def extra_variable(name: str, value: object) -> tuple[str, str]:
    is_word = isinstance(value, str) and re.fullmatch(r"[\w./:%,+~-]+", value)
    return "-e", f"{name}={value}" if is_word else json.dumps({name: value}, default=str)


def limited(command: str, hosts: Iterable[str]) -> str:
    names = ",".join(dict.fromkeys(filter(None, hosts)))
    return f"{command} --limit {shlex.quote(names)}" if names else command


def _own_arguments(variables: Collection[str]) -> Iterator[str]:
    # An AWX job's files go with it.
    if under_awx(os.environ):
        return
    given = context.CLIARGS
    sources = list(given.get("inventory") or ())
    for source in sources if sources != list(C.DEFAULT_HOST_LIST) else ():
        yield from ("-i", source if "," in source else _shortest(source))
    for key, flag in _FLAGS.items():
        for each in given[key] if isinstance(given.get(key), (list, tuple)) else filter(None, [given.get(key)]):
            yield from (flag, each)
    yield from (flag for key, flag in _PROMPTS.items() if given.get(key))
    for text in given.get("extra_vars") or ():
        if text.startswith("@"):
            yield from ("-e", text)
            continue
        passed = yaml.safe_load(str(text)) if text.lstrip().startswith("{") else parse_kv(text)
        for key, value in passed.items():
            # A mapping or a URL's login may hold a secret.
            if key in variables and not isinstance(value, Mapping) and not re.search(r"://.*[@?]", str(value)):
                yield from extra_variable(key, value)


def _tags() -> Iterator[str]:
    for flag, key in (("--tags", "tags"), ("--skip-tags", "skip_tags")):
        if tags := sorted(set(context.CLIARGS.get(key) or ()) - {"all"}):
            yield from (flag, ",".join(tags))


def _shortest(path: str) -> str:
    return min(path, os.path.relpath(path), key=len)
