"""Lists the VMs that carry our marks, on any `Cloud`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from .._core.deadline import Deadline
from .._core.environment import with_fallbacks
from .._core.values import Json
from .._journal.holdings import VM, Holding, Listing, Member, Surveyor
from .._journal.ledger import Attempt, Status
from .cloud import Cloud, Hardware, State, Vm, time_text
from .info import costs_of
from .label import Label, digest
from .records import record_kind
from .world import expiry_of


class VmSurveyor(Surveyor):
    def __init__(self, cloud: type[Cloud]) -> None:
        self._cloud = cloud
        self.provider = cloud.provider
        self.record_kinds = {record_kind(cloud): VM}

    def spell(self, text: str) -> str:
        return digest(text)

    def listing(self, member: Member, deadline: Deadline) -> Listing:
        cloud = self._connect(member.connection, deadline)
        marked = [(vm, label) for vm in cloud.listing() if (label := Label.parse(vm.label))]
        held, holdings = [vm.hardware for vm, _label in marked], []
        costs = cache(lambda: dict(zip(held, costs_of(cloud, held))))
        for vm, label in marked:
            ends = time_text(expiry_of(vm, label.terms.lifetime)) if label.terms else None
            named = Holding(self.provider, VM, label.fleet_digest, label.name_digest, label.slug, spell=digest)
            holdings.append(self._described(vm, lambda each: costs()[each], replace(named, end_date=ends or "")))
        return Listing(tuple(holdings))

    def confirm(self, recorded: Holding, connection: Json, deadline: Deadline) -> Holding | None:
        cloud = self._connect(connection, deadline)
        if cloud.account() != recorded.recorded_in:
            return recorded
        cloud.recall([Attempt("", cloud.account(), {"location": recorded.scope}, Status.HELD, 0, recorded.id)])
        if vm := cloud.find(recorded.id):
            return self._described(vm, lambda each: costs_of(cloud, [each])[0], recorded)
        return None if cloud.names_account else recorded

    def _connect(self, connection: Json, deadline: Deadline) -> Cloud:
        return self._cloud(with_fallbacks(connection, self._cloud.connection_options), deadline)

    def _described(self, vm: Vm, cost_of: Callable[[Hardware], float | None], named: Holding) -> Holding:
        def hourly_cost() -> float | None:
            return 0.0 if vm.state is State.STOPPED and not self._cloud.bills_when_stopped else cost_of(vm.hardware)

        return replace(
            named,
            id=vm.id,
            hardware=vm.hardware.machine_type,
            gpu_name=vm.hardware.gpu_name,
            size=f"{vm.hardware}{', stopped' if vm.state is State.STOPPED else ''}",
            address=f"{self._cloud.user}@{vm.host}:{vm.port}" if vm.state is State.READY else "",
            bills=vm.state not in (State.TERMINATING, State.TERMINATED),
            recorded_in=None,
            hourly_cost=hourly_cost,
        )
