"""Reads which providers a request may go to, with each one's options, and asks them all at once."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

from ..._core.environment import variable
from ..._core.errors import FleetError, some, unknown_key
from ..._core.json_api import is_plain_url
from ..._core.options import about, by_name, validated
from ..._core.ssh_keys import misplaced_secrets
from ..._core.values import Json, distinct
from ..._vm.cloud import ssh_port
from ..._vm.countries import countries_in
from ..providers import CLOUDS

T = TypeVar("T")

SELLER_OPTIONS: Json = {
    "providers": {"type": "list", "elements": "str"},
    "provider_options": {"type": "dict", "default": {}},
}
# A provider that nothing depends on is left out after this long.
PATIENCE_SECONDS = 40.0


def listed_providers(options: Json) -> tuple[str, ...]:
    names = distinct(each.lower() for each in options.get("providers") or ())
    for name in (each for each in names if each not in CLOUDS):
        raise unknown_key(name, CLOUDS, "providers")
    return names


def given_options(options: Json) -> dict[str, Json]:
    """Return what provider_options says for each provider, once that has been checked."""
    given = {
        name.lower(): each or {}
        for name, each in by_name(options.get("provider_options") or {}, "provider_options").items()
    }
    for name, own in given.items():
        if name not in CLOUDS:
            raise unknown_key(name, CLOUDS, "provider_options")
        if not isinstance(own, Mapping):
            raise FleetError(f"provider_options.{name} must be a mapping of that provider's options.")
        options_of(name, own)
    return given


def options_of(provider: str, given: Mapping[str, object]) -> Json:
    cloud, place = CLOUDS[provider], f"provider_options.{provider}"
    spec = cloud.connection_options | cloud.vm_options | {"country": {"type": "raw"}}
    own = validated({name: rules for name, rules in spec.items() if name != "state"}, given, place)
    with about(f"In {place}"):
        ssh_port(own)
        if own.get("api_url") and not is_plain_url(own["api_url"].strip()):
            raise FleetError("api_url is not a plain URL. Write it like https://api.example.com.")
        if own.get("disk_gib", 1) < 1:
            raise FleetError(f"disk_gib is {own['disk_gib']}. Give a number above 0, or leave it out.")
    with about(f"In {place}.country"):
        countries = countries_in([own["country"]] if own["country"] is not None else ())
    if len(countries) > 1:
        raise FleetError(
            f"{place}.country is {own['country']}. Give one country, such as {some(sorted(countries), 2)}."
        )
    return own | {"country": min(countries, default=None)}


def seller_secrets(options: Json) -> Iterator[str]:
    yield from misplaced_secrets(options)
    rules = [pair for cloud in CLOUDS.values() for pair in cloud.connection_options.items() if pair[1].get("no_log")]
    names = {spelling for name, rule in rules for spelling in (name, *rule.get("aliases", ()))}
    given = options.get("provider_options")
    for own in given.values() if isinstance(given, Mapping) else ():
        yield from (str(own[name]) for name in names if isinstance(own, Mapping) and own.get(name))
    yield from (variable(each) for _name, rule in rules for each in rule["fallback"][1])


def ask_at_once(calls: Mapping[str, Callable[[], T]], patient_with: Collection[str] = ()) -> dict[str, T | FleetError]:
    """Make each provider's call in a thread of its own, and return its answer or its error."""
    answers: dict[str, T | Exception] = {}

    def ask(name: str) -> None:
        try:
            answers[name] = calls[name]()
        except Exception as error:
            answers[name] = error

    # Not a pool, whose threads would keep the module alive for a provider that hangs.
    threads = {name: threading.Thread(target=ask, args=(name,), daemon=True) for name in calls}
    end = time.monotonic() + PATIENCE_SECONDS
    for thread in threads.values():
        thread.start()
    for name, thread in threads.items():
        thread.join(None if name in patient_with else max(0.0, end - time.monotonic()))
    found: dict[str, T | FleetError] = {}
    for name in calls:
        answer = answers.get(name, FleetError(f"It took over {PATIENCE_SECONDS:g} s."))
        if isinstance(answer, Exception) and not isinstance(answer, FleetError):
            raise answer
        found[name] = answer
    return found
