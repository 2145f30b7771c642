"""Managed instance groups, which keep trying to reach their target whatever became of the operation that set it."""

from __future__ import annotations

import time

from lab.calls import Refusal
from lab.google.books import Group, Instance, Pool, new_id
from lab.google.capacity import Capacity
from lab.google.catalog import Settings
from lab.google.nodes import Nodes

FLEX_START_SECONDS = 7 * 24 * 3600


class Groups:
    def __init__(self, settings: Settings, capacity: Capacity, nodes: Nodes) -> None:
        self._settings, self._capacity, self._nodes = settings, capacity, nodes

    def tick(self, pool: Pool) -> None:
        default = FLEX_START_SECONDS if pool.config.get("flexStart") else "inf"
        lifetime = float(str(pool.config.get("maxRunDuration") or default).removesuffix("s"))
        for instance in pool.members:
            age = time.monotonic() - instance.since
            due = age >= self._settings.instance_seconds
            if (instance.action == "DELETING" and due) or (instance.running and age >= lifetime):
                self.remove(instance)
            elif instance.action == "RECREATING" and due:
                self.stop(instance)
            elif instance.running and not instance.reservation:
                # An open reservation takes in the machines that already run.
                instance.reservation = self._capacity.free_reservation(pool, instance.zone)
        self.fill(pool)

    def fill(self, pool: Pool) -> None:
        for instance in pool.members:
            if instance.action == "CREATING":
                self.start(instance)

    def resize(self, group: Group, size: int) -> None:
        """Set a group's target. Those that never started go first, and then the newest, whatever runs on them."""
        for instance in sorted(group.wanted, key=lambda each: not each.running)[size:]:
            self.remove(instance)
        while len(group.wanted) < size:
            group.add()

    def start(self, instance: Instance) -> None:
        try:
            self._capacity.supply(instance)
        except Refusal as refusal:
            instance.error = refusal
            return
        instance.action, instance.since, instance.id, instance.error = "NONE", time.monotonic(), new_id(), None
        self._nodes.join(instance)

    def stop(self, instance: Instance) -> None:
        """Take the machine away, and leave its place and name to be filled again."""
        if instance.running:
            self._nodes.leave(instance)
        instance.running, instance.reservation, instance.action = False, None, "CREATING"

    def remove(self, instance: Instance) -> None:
        self.stop(instance)
        instance.pool.groups[instance.zone].members.remove(instance)

    def replace_all(self, pool: Pool) -> Instance | None:
        """Give a pool new instances. Return the surge instance that could not be had, if that stopped it."""
        surges = not pool.fields["upgradeSettings"].get("maxUnavailable")
        for old in [each for each in pool.instances if each.action != "DELETING"]:
            new = pool.groups[old.zone].add()
            if not surges:
                self.remove(old)
            self.start(new)
            if surges:
                self.remove(old if new.running else new)
                if not new.running:
                    return new
        return None
