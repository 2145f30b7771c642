"""Commands that a person can paste, with this run's inventory and login filled in."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator

import yaml
from ansible import constants as C
from ansible import context
from ansible.parsing.splitter import parse_kv

from ...module_utils._core.environment import under_awx
from .._settings.variables import ROLE_VARIABLES, VARIABLES

_FLAGS = {
    "remote_user": "--user",
    "private_key_file": "--private-key",
    "vault_password_files": "--vault-password-file",
    "vault_ids": "--vault-id",
}
_PROMPTS = {"ask_pass": "--ask-pass", "become_ask_pass": "--ask-become-pass", "ask_vault_pass": "--ask-vault-pass"}
# These are good for one run.
_SPENT = ("gpufleet_plan", "gpufleet_approved_plan", "gpufleet_audit_")
_CONSENTS = (
    "allow_adopt",
    "allow_duplicate",
    "allow_reboot",
    "allow_replace",
    "allow_uninstall",
    "confirm",
    "when_busy",
)
# The variables whose values may be shown. Any other may be a secret.
_SHOWN = {name for name, rules in VARIABLES.items() if not rules.get("no_log")}
_SHOWN |= {"ansible_user", "ansible_port", "ansible_python_interpreter", "ansible_ssh_private_key_file"}


def playbook(name: str, *arguments: str) -> str:
    """Write the command for a playbook, without the consents that this run has on its command line."""
    return _command(name, {f"{role}_{each}" for role in ("gpufleet", *ROLE_VARIABLES) for each in _CONSENTS}, arguments)


def this_run_again(name: str, *arguments: str) -> str:
    """Write the command that repeats this run."""
    return _command(name, (), [*_tags(), *arguments])


def consent_flags(needs: Iterable[str]) -> list[str]:
    """Write the arguments that give what a refusal asked for. Work is waited for, and never interrupted."""
    owners = {"allow_uninstall": "nvidia_driver"}
    values = {
        f"{owners.get(each, 'gpufleet')}_{each}": "wait" if each == "when_busy" else "true" for each in sorted(needs)
    }
    return [word for name, value in values.items() if name in VARIABLES for word in ("-e", f"{name}={value}")]


def extra_variable(name: str, value: object) -> tuple[str, str]:
    is_word = isinstance(value, str) and re.fullmatch(r"[\w./:%,+~-]+", value)
    return "-e", f"{name}={value}" if is_word else json.dumps({name: value}, default=str)


def limited(command: str, hosts: Iterable[str]) -> str:
    names = ",".join(dict.fromkeys(filter(None, hosts)))
    return f"{command} --limit {shlex.quote(names)}" if names else command


def _command(name: str, left_out: Collection[str], arguments: Iterable[str]) -> str:
    # An AWX job's files go with it.
    own = () if under_awx(os.environ) else _own_arguments(left_out)
    command = shlex.join(["ansible-playbook", f"gpufleet.core.{name}", *own, *arguments])
    # Unquoted, a placeholder stops the shell. Without its variable the command could act on another fleet.
    return re.sub(r"'(\w+=<as-before>)'", r"\1", command)


def _own_arguments(left_out: Collection[str]) -> Iterator[str]:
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
            if key not in left_out and not key.startswith(_SPENT):
                is_shown = key in _SHOWN and _is_plain(value)
                yield from extra_variable(key, value) if is_shown else ("-e", f"{key}=<as-before>")


def _is_plain(value: object) -> bool:
    """Say whether a value is safe to show. A mapping, a manifest's text, or a URL's login or query is not."""
    texts = map(str, value if isinstance(value, list) else [value])
    return not any(re.search(r"[{\n]|://.*(@|\?(?!(context|durable)=[\w.-]+$))", text) for text in texts)


def _tags() -> Iterator[str]:
    for flag, key in (("--tags", "tags"), ("--skip-tags", "skip_tags")):
        if tags := sorted(set(context.CLIARGS.get(key) or ()) - {"all"}):
            yield from (flag, ",".join(tags))


def _shortest(path: str) -> str:
    return min(path, os.path.relpath(path), key=len)
