"""Keeps OSMO true to a map of node pools, for any reconciler that embeds it.

    manager = OsmoManager(OsmoSpec.from_options(options, mark, pools), deadline, lambda: kube)

Call `observe` with the rest of the world, splice the plans of `plan.py` into yours, hand each step whose change is
one of OSMO_CHANGES to `apply`, and call `abandon` after a failure.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache

from ...._core.deadline import Deadline
from ...._core.errors import FleetError, Replan, ServiceError, some
from ...._core.values import Json
from ...._kube.api import Kind, Kube
from .client import Osmo
from .config import Config, Gaps, differences
from .edits import is_closed, reopened
from .plan import OsmoChange, OsmoWorld, edited
from .spec import OsmoSpec
from .stores import ApiStore, ConfigMapStore, ConfigStore, ValuesStore, read_served

OSMO_CHANGES = (OsmoChange,)
QUEUE = Kind("scheduling.run.ai/v2", "Queue", "queues")
FIRST_WITHOUT_WRITES = (6, 4)


@dataclass(frozen=True)
class _Configs:
    served: Config
    stored: Config
    gaps: Gaps


class OsmoManager:
    """The reader and writer of OSMO's config. `connect` gives the ConfigMap's cluster, only in that mode."""

    def __init__(self, spec: OsmoSpec, deadline: Deadline, connect: Callable[[], Kube]) -> None:
        self.spec = spec
        self._osmo = Osmo(spec.connection, deadline)
        self.url = self._osmo.url
        self._kube = cache(connect)
        self._version = cache(self._osmo.version)
        self._store = self._choose_store()
        self._writing = threading.Lock()
        self._closed_here: set[str] = set()
        self._live_at_closing: dict[str, frozenset[str]] = {}

    def observe(self) -> OsmoWorld:
        if self.spec.mode == "api" and self._version() >= FIRST_WITHOUT_WRITES:
            raise FleetError("This OSMO takes no writes through its API. Set mode to 'configmap' or 'values'.")
        # Read the config before the workflows, so that a pool seen closed can have no workflow that the list lacks.
        configs = self._read()
        workflows, doubt = self._live_workflows(configs.served)
        if not doubt:
            self._note(configs.served, frozenset(workflow["name"] for workflow in workflows))
        earlier = dict(self._live_at_closing)
        return OsmoWorld(configs.served, configs.stored, workflows, doubt, earlier, self._queues(), configs.gaps)

    def apply(self, change: OsmoChange) -> None:
        # OSMO has no ETags. Editing a fresh copy keeps what someone else wrote since the plan was made.
        with self._writing:
            configs = self._read()
            writes = differences(configs.stored, edited(configs.stored, self.spec, change.action, change.names))
            if not (writes or configs.gaps.unrecorded):
                raise Replan
            if change.action == "close":
                self._closed_here.update(change.names)
            self._store.write(writes)

    def abandon(self, keep_closed: Collection[str] = ()) -> None:
        """Reopen what this run closed, except the pools in `keep_closed`, whose nodes are already going."""
        names = self._closed_here.difference(keep_closed)
        # A values file may take effect long after the run has timed out, and the next run carries on from there.
        if not names or self.spec.mode == "values":
            return
        stored = self._read().stored
        try:
            self._store.write(differences(stored, reopened(stored, self.spec, names)))
        except Replan:
            raise FleetError(f"OSMO's config changed meanwhile, so {some(names)} stays closed. Run again.") from None

    def _choose_store(self) -> ConfigStore:
        if self.spec.mode == "configmap":
            return ConfigMapStore(self._kube, self.spec.namespace, self.spec.config_map)
        if self.spec.mode == "values":
            return ValuesStore(self.spec)
        return ApiStore(self._osmo)

    def _read(self) -> _Configs:
        served = read_served(self._osmo)
        return _Configs(served, *self._store.read(served))

    def _note(self, served: Config, live: frozenset[str]) -> None:
        # A dropped pool keeps its entry, since its nodes have yet to go.
        for name in served.pools:
            if is_closed(served, self.spec, name):
                self._live_at_closing.setdefault(name, live)
            else:
                self._live_at_closing.pop(name, None)

    def _live_workflows(self, served: Config) -> tuple[tuple[Json, ...], str]:
        pools = (name for name, pool in served.pools.items() if pool.get("backend") == self.spec.backend)
        try:
            return tuple(self._osmo.live_workflows(pools)), ""
        except ServiceError as error:
            return (), str(error).rstrip(".")

    def _queues(self) -> frozenset[str] | None:
        if self.spec.mode != "configmap":
            return None
        try:
            return frozenset(queue["metadata"]["name"] for queue in self._kube().find(QUEUE))
        except ServiceError:
            return None
