"""What a provider makes of a state: the pools that it can take over, and what it must leave."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar, Union

from ...module_utils._core.errors import FleetError
from ...module_utils._core.values import Json
from .state import MISSHAPEN, Resource

T = TypeVar("T")


@dataclass(frozen=True)
class State:
    resources: Sequence[Resource]
    # What the user says of the cluster that the state's Kubernetes manifests are in, since they do not name it.
    cluster: str = ""
    region: str = ""

    def managed(self, *types: str) -> list[Resource]:
        return [each for each in self.resources if each.is_managed and each.type in types]


@dataclass(frozen=True)
class Cluster:
    # The role that manages its pools, which also names its group and its variables.
    role: str
    name: str
    # Its host's variables, apart from its name and its pools.
    variables: Json


@dataclass(frozen=True)
class Pool:
    cluster: Cluster
    name: str
    # Only what cannot change in place belongs here. A state may be stale, and an old count would resize the pool.
    entry: Json
    # The pool's own resource, and then what goes with it.
    resources: tuple[Resource, ...]


@dataclass(frozen=True)
class LeftOut:
    resource: Resource
    reason: str


Finding = Union[Pool, LeftOut]
Importer = Callable[[State], Iterator[Finding]]


def attempt(resource: Resource, read: Callable[..., T], *more: object) -> T | LeftOut:
    """Read a resource, or say why it stays. `read` gives its reason as a FleetError."""
    if resource.obstacle:
        return LeftOut(resource, resource.obstacle)
    with contextlib.suppress(*MISSHAPEN):
        try:
            return read(resource, *more)
        except FleetError as error:
            return LeftOut(resource, str(error).rstrip("."))
    return LeftOut(resource, "its attributes have an unknown form")


def unsupported(state: State, reasons: Mapping[str, str]) -> Iterator[LeftOut]:
    """Leave out the types that a user might expect to be imported."""
    return (LeftOut(each, reasons[each.type]) for each in state.managed(*reasons))


def without_empty(settings: Json) -> Json:
    """Drop what is unset, which Terraform stores as null or as its type's zero."""
    return {key: value for key, value in settings.items() if value}
