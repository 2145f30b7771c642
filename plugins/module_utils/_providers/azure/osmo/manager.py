"""Keeps OSMO true to a map of node pools, for any reconciler that embeds it.

    manager = OsmoManager(OsmoSpec.from_options(options, mark, pools), deadline, lambda: kube)

Call `observe` with the rest of the world, splice the plans of `plan.py` into yours, hand each step whose change is
one of OSMO_CHANGES to `apply`, and call `abandon` after a failure.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from ...._core.deadline import Deadline
from ...._core.errors import FleetError, Replan, ServiceError, some
from ...._core.values import Json
from ...._kube.api import Kind, Kube
from ...._kube.nodes.taints import Taint
from .client import Osmo
from .config import Config, Gaps, Write, differences, shows
from .edits import is_closed, reopened
from .plan import OsmoChange, OsmoWorld, edited
from .spec import OsmoSpec
from .stores import ApiStore, ConfigMapStore, ConfigStore, ValuesStore, read_served

OSMO_CHANGES = (OsmoChange,)
QUEUE = Kind("scheduling.run.ai/v2", "Queue", "queues")


@dataclass(frozen=True)
class _Configs:
    served: Config
    stored: Config
    gaps: Gaps
    # Why OSMO serves nothing, if it fails on what its ConfigMap holds.
    outage: str = ""


@dataclass(frozen=True)
class _Edit:
    # What OSMO served before it.
    served: Config
    writes: Sequence[Write]
    inverse: Sequence[Write]

    def shows_in(self, served: Config) -> bool:
        return all(shows(served.section(write.section).get(write.name), write.after) for write in self.writes)


class OsmoManager:
    """The reader and writer of OSMO's config. `connect` gives the ConfigMap's cluster, only in that mode."""

    def __init__(self, spec: OsmoSpec, deadline: Deadline, connect: Callable[[], Kube]) -> None:
        self.spec = spec
        self._osmo = Osmo(spec.connection, deadline)
        self.url = self._osmo.url
        self._kube = cache(connect)
        self._store = self._choose_store()
        self._writing = threading.Lock()
        # Our last edit, until OSMO has shown that it can use it.
        self._unproven: _Edit | None = None
        self._closed_here: set[str] = set()
        self._live_at_closing: dict[str, frozenset[str]] = {}

    def observe(self, taints: Mapping[str, Collection[Taint]]) -> OsmoWorld:
        """Read OSMO. `taints` has those that each node pool's nodes are known to have."""
        # Read the config before the workflows, so that a pool seen closed can have no workflow that the list lacks.
        with self._undoing_what_breaks():
            configs = self._read()
            if self._unproven and self._unproven.shows_in(configs.served):
                self._read_merged()
                self._unproven = None
        workflows, doubt = ((), configs.outage) if configs.outage else self._live_workflows(configs.served)
        if not doubt:
            self._note(configs.served, frozenset(workflow["name"] for workflow in workflows))
        earlier = dict(self._live_at_closing)
        queues = self._queues()
        return OsmoWorld(configs.served, configs.stored, workflows, doubt, earlier, queues, configs.gaps, taints)

    def apply(self, change: OsmoChange) -> None:
        # OSMO has no ETags. Editing a fresh copy keeps what someone else wrote since the plan was made.
        with self._writing:
            configs = self._read()
            wanted = edited(configs.stored, self.spec, change.action, change.names)
            writes = differences(configs.stored, wanted)
            if not (writes or configs.gaps.unrecorded):
                raise Replan
            if change.action == "close":
                self._closed_here.update(change.names)
            if change.action == "configure" and not configs.outage and self._can_merge():
                self._unproven = _Edit(configs.served, writes, differences(wanted, configs.stored))
            # Once its pool is gone, OSMO would keep a workflow pending for good and list it nowhere.
            for workflow in change.cancels:
                self._osmo.cancel(workflow)
            with self._undoing_what_breaks():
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

    @contextlib.contextmanager
    def _undoing_what_breaks(self) -> Iterator[None]:
        """Undo our last edit if OSMO fails on it. OSMO stores what it cannot use, which may stop all its pools."""
        try:
            yield
        except ServiceError as error:
            edit = self._unproven
            if error.status != 500 or not edit:
                raise
            self._unproven = None
            left = [write for write in edit.inverse if not self._undo(edit.served, write)]
            titles, then = some(write.title for write in edit.writes), "Correct the overrides, and run again."
            if self.spec.mode == "configmap":
                then = f"OSMO recovers when it has loaded its ConfigMap again. {then}"
            if self.spec.mode == "values":
                then = f"Apply {self.spec.values_file} with helm upgrade now. {then}"
            outcome = "could not be undone. Put it right in OSMO's config." if left else f"was undone. {then}"
            raise FleetError(f"{error} That followed our change to {titles}, which {outcome}") from error

    def _undo(self, served: Config, write: Write) -> bool:
        try:
            self._store.read(served)
            self._store.write([write])
        except (FleetError, Replan):
            return self.spec.mode == "api" and self._is_served(write)
        return True

    def _is_served(self, write: Write) -> bool:
        """Say whether OSMO has a document as a write wants it, as when our edit never reached that one."""
        with contextlib.suppress(ServiceError):
            return bool(read_served(self._osmo).section(write.section).get(write.name) == write.after)
        return False

    def _choose_store(self) -> ConfigStore:
        if self.spec.mode == "configmap":
            return ConfigMapStore(self._kube, self.spec.namespace, self.spec.config_map)
        if self.spec.mode == "values":
            return ValuesStore(self.spec)
        return ApiStore(self._osmo)

    def _read(self) -> _Configs:
        try:
            served = read_served(self._osmo)
        except ServiceError as error:
            # A corrected run must reach the ConfigMap, since that may be the very cause.
            if error.status != 500 or self.spec.mode != "configmap" or self._unproven:
                raise
            return _Configs(Config(), *self._store.read(Config()), str(error).rstrip("."))
        return _Configs(served, *self._store.read(served))

    def _read_merged(self) -> None:
        """Have OSMO merge every platform's templates. No other reading shows a template that it cannot use."""
        self._osmo.call("GET", "configs", "pool", query={"verbose": "true"})

    def _can_merge(self) -> bool:
        """Say whether that works before our edit. If not, a failure after it would be no reason to undo it."""
        try:
            self._read_merged()
        except ServiceError as error:
            if error.status != 500:
                raise
            return False
        return True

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
