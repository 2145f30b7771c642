"""The order in which pools come, change and go. Pure.

Whatever adds capacity comes first. Then the pools that are to lose work are closed, and only then emptied.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from ...._core.errors import some
from ...._core.policy import work_at_risk
from ...._core.steps import BILLABLE, DESTRUCTIVE, DISRUPTIVE, Consent, Plan, Step, Wait, steps_in
from ...._core.values import counted
from ...._kube.nodes.retire_plan import plan_cordon, plan_evictions, plan_uncordon, to_evict
from ...._kube.nodes.sharing import Sharing, await_partitions, with_words
from ...._kube.nodes.state import Node
from ..osmo.plan import check_osmo, in_sequence, live_work, owned, plan_close, plan_drop, plan_gain
from ..osmo.spec import OsmoSpec
from ..pool_map import successors
from .bodies import paused_properties, pool_properties
from .preflight import check_additions, check_removals
from .spec import AksSpec
from .subnets import blocking, check_subnets, plan_leftovers, plan_subnet, subnet_of
from .targets import SCALING, Target, find_leaving, find_targets, not_carried_over, ways_out
from .trial import plan_trial, plan_trials_end
from .world import AksWorld, DeletePool, PausePool, PutPool


def plan_pools(spec: AksSpec, world: AksWorld, osmo: OsmoSpec | None = None) -> Plan:
    targets, leaving = find_targets(spec, world), find_leaving(spec, world)
    check_removals(spec, world, targets, leaving)
    planner = _Planner(spec, world, osmo)
    if world.untouched:
        check_subnets(spec, world, targets)
        check_additions(world, targets)
        if osmo and world.osmo:
            check_osmo(world.osmo, osmo, [*leaving, *planner.only_in_osmo(leaving)])
    plan = planner.plan(targets, leaving)
    return in_sequence(world.osmo, osmo, plan) if osmo and world.osmo else plan


@dataclass(frozen=True)
class _Planner:
    spec: AksSpec
    world: AksWorld
    osmo: OsmoSpec | None

    def plan(self, targets: list[Target], leaving: dict[str, str]) -> Plan:
        # A successor is put right first, whatever that takes, because the old pool waits for it.
        rebuilt = [each for each in targets if each.conflicts and not each.predecessors]
        evicting = [each for each in targets if each.evicts and not each.predecessors]
        first = [each for each in targets if each not in (*rebuilt, *evicting)]
        forgotten = self.only_in_osmo(leaving)
        closed = [each.name for each in evicting if self._closes_for_update(each)]

        plan = self._await_operations(targets, leaving) + plan_trials_end(self.world)
        for target in first:
            plan += _ahead(self._whole_change(target))
        for target in targets:
            plan += self._await_nodes(target)
        plan += self._gain([each.name for each in (*first, *evicting) if each.name not in closed])

        for target in rebuilt:
            plan += _ahead(self._subnet_early(target)) + self._trial(target)
        for name in (*leaving, *forgotten, *(each.name for each in rebuilt)):
            plan += self._close(name, cordon=name not in forgotten)
        for target in evicting:
            plan += self._fence_for_update(target)

        for target in evicting:
            plan += self._put(target) + self._reopen_later(target)
            plan += self._gain_later(target.name) if target.name in closed else []
        for name, reason in leaving.items():
            loss = next((each.shortfall for each in targets if name in each.predecessors), "")
            plan += self._drain(name) + self._drop(name) + self._delete(name, reason, loss)
        for name in forgotten:
            plan += self._drop(name)
        for target in rebuilt:
            plan += self._rebuild(target) + self._gain_later(target.name)
        return plan + self._release_later(targets) + plan_leftovers(self.spec, self.world, targets, leaving)

    def _await_operations(self, targets: list[Target], leaving: Collection[str]) -> Plan:
        # AKS upgrades pools by itself, which concerns us only if there is something to do with them.
        settled = [each.name for each in targets if not (each.changes or each.predecessors or each.gains_mark)]
        running = [
            f"{name}, which is {pool.state}"
            for name, pool in self.world.pools.items()
            if pool.in_progress and name in (*self.spec.staying, *leaving)
            if not (pool.state == "Upgrading" and name in settled)
        ]
        running += [f"{pool.name}, which is a trial" for pool in self.world.trials if pool.in_progress]
        return [Wait(f"Azure to finish with node pool {some(running)}")] if running else []

    def _whole_change(self, target: Target) -> Plan:
        if target.conflicts:
            return self._subnet_early(target) + self._trial(target) + self._close(target.name) + self._rebuild(target)
        if target.evicts:
            return self._fence_for_update(target) + self._put(target) + self._reopen_later(target)
        fenced = [node for node in self.world.nodes_of(target.name) if node.fenced]
        return self._put(target) + await_partitions(fenced) + plan_uncordon(fenced, "it stays")

    def _put(self, target: Target) -> Plan:
        world, kept, changes = self.world, target.kept, target.changes
        subnet = plan_subnet(self.spec, world, target)
        if not target.is_written:
            return subnet
        own_subnet, pod_network = subnet_of(self.spec, world, target), world.pod_network(target.name)
        properties = pool_properties(target, self.spec.mark(target.name), own_subnet, pod_network)
        adds = target.added_nodes > 0 or bool(kept and kept.failed and kept.count)
        earlier, etag = world.shown_writes.get(target.name, 0), kept.etag if kept else None
        change = PutPool(target.name, changes, world.attempt, earlier, properties, etag, adds, target.evicts)
        impacts = {BILLABLE: adds or (kept and target.grows), DISRUPTIVE: target.evicts, DESTRUCTIVE: target.shrinks}
        price = world.prices.get(target.name) if impacts[BILLABLE] else None
        step = Step(
            _action(target),
            f"node pool {target.name}",
            with_words(_reason(target), target.declared.sharing if "node_labels" in changes else Sharing()),
            change,
            tuple(impact for impact, applies in impacts.items() if applies),
            hourly_cost=None if price is None else round(price * target.added_nodes, 4),
            before={key: kept.settings[key] for key in changes} if kept else None,
            after=changes,
            busy=self._work_evicted_by(target),
            warning=_warning(target),
        )
        if step.action != "scale":
            return [*subnet, step]
        holding = f"its autoscaler goes on, with a min_count of {target.hold}"
        return [*subnet, step, Step("hold", step.target, holding, deferred=True)]

    def _work_evicted_by(self, target: Target) -> tuple[str, ...]:
        if not target.evicts:
            return ()
        retirement, taints = self.world.retirement(target.name), target.evicting_taints
        evicted = [
            pod
            for pod in retirement.pods_on()
            if target.shrinks or target.reshares or not all(each.tolerated_by(pod.tolerations) for each in taints)
        ]
        return (*self._workflows(target.name), *retirement.work(evicted))

    def _await_nodes(self, target: Target) -> Plan:
        if not target.kept:
            return [Wait(f"node pool {target.name}")] if target.predecessors else []
        ready = [node for node in self.world.nodes_of(target.name) if _is_ready(node)]
        if target.predecessors:
            gpus = target.kept.has_gpus
            healthy = [node for node in ready if (node.gpus or not gpus) and (node.fenced or not node.cordoned)]
            if len(healthy) < target.floor or target.kept.failed:
                awaited = f"{counted(target.floor, 'Ready node')}{' with GPUs' if gpus else ''} (it has {len(healthy)})"
                return [Wait(f"{target.name} to show {awaited}, before {some(target.predecessors)} is touched")]
        elif target.name in self.world.growing:
            fewest = target.kept.settings["min_count"]
            due = min(target.kept.count, target.kept.count if fewest is None else max(fewest, 1))
            if len(ready) < due:
                return [
                    Wait(f"{target.name}, which is billing, to have {counted(due, 'Ready node')} (it has {len(ready)})")
                ]
        return []

    def _closes_for_update(self, target: Target) -> bool:
        """Return whether to close the pool in OSMO for an update: only if it has work, or is closed already."""
        return bool(self._work_evicted_by(target)) or not steps_in(self._close_in_osmo(target.name))

    def _fence_for_update(self, target: Target) -> Plan:
        closing = self._close_in_osmo(target.name) if self._closes_for_update(target) else []
        # Cordoning a whole system pool would leave the cluster's own pods nowhere to go.
        nodes = self.world.nodes_of(target.name) if target.wanted["mode"] != "System" else []
        reason = "its GPUs are about to be divided anew" if target.reshares else "a NoExecute taint is coming"
        reason = "AKS chooses which nodes go" if target.shrinks else reason
        return closing + self._after_workflows(target.name, plan_cordon(nodes, reason))

    def _reopen_later(self, target: Target) -> Plan:
        if target.wanted["mode"] == "System" or not (target.most_nodes and self.world.nodes_of(target.name)):
            return []
        return [Step("uncordon", f"the remaining nodes of {target.name}", "the change is over", deferred=True)]

    def _release_later(self, targets: list[Target]) -> Plan:
        return [
            Step(
                "release",
                f"node pool {each.name}",
                f"its min_count goes back to {each.declared.min_count}",
                deferred=True,
            )
            for each in targets
            if each.hold not in (None, each.declared.min_count)
        ]

    def _close(self, name: str, cordon: bool = True) -> Plan:
        fences = self._pause(name) + plan_cordon(self.world.nodes_of(name), "the pool is being removed")
        return self._close_in_osmo(name) + self._after_workflows(name, fences if cordon else [])

    def _close_in_osmo(self, name: str) -> Plan:
        return plan_close(self.world.osmo, self.osmo, name) if self.osmo and self.world.osmo else []

    def _after_workflows(self, name: str, fences: Plan) -> Plan:
        """Make the cordons wait for OSMO's workflows, which need nodes for their next pods or would never end."""
        return _each_step(fences, lambda step: replace(step, fence=False)) if self._workflows(name) else fences

    def _pause(self, name: str) -> Plan:
        pool = self.world.lasting.get(name)
        # The autoscaler would answer a cordon with new nodes. So would any write to a pool that has failed.
        if not pool or pool.failed or not pool.settings["should_enable_auto_scaling"]:
            return []
        change = PausePool(name, self.world.attempt, paused_properties(pool), pool.etag)
        before, after = ({"should_enable_auto_scaling": value} for value in (True, False))
        reason = "the pool is being removed, and must not grow"
        return [Step("pause", f"autoscaler of {name}", reason, change, before=before, after=after, fence=True)]

    def _drain(self, name: str) -> Plan:
        return plan_evictions(to_evict(self.world.retirement(name).pods_on()))

    def _delete(self, name: str, reason: str, loss: str, gap: str = "") -> Plan:
        """Plan a pool's deletion. A `loss` or a `gap` needs consent, and a loss is warned of even with it."""
        consequence = f"{gap} {loss}".strip()
        pool = self.world.lasting.get(name)
        if not pool:
            return []
        consents = [Consent("allow_replace", consequence)] if consequence else []
        # Replacing a pool keeps its capacity or takes allow_replace, so only a plain removal asks whose it is.
        if not (pool.mark or gap or name in successors(self.spec.staying)):
            consents.append(Consent("allow_adopt", f"gpufleet did not make node pool {name}, and this deletes it."))
        step = Step(
            "delete",
            f"node pool {name}",
            reason,
            DeletePool(name, self.world.attempt, pool.etag),
            (DISRUPTIVE, DESTRUCTIVE) if pool.count else (DESTRUCTIVE,),
            before=pool.describe(),
            consents=tuple(consents),
            warning=loss,
            busy=self._workflows(name),
        )
        return [self.world.retirement(name).guarded(step)]

    def _subnet_early(self, target: Target) -> Plan:
        """Plan a rebuilt pool's subnet before the old pool goes, if possible, so that a failure costs no capacity."""
        return [] if blocking(self.spec, self.world, target) else plan_subnet(self.spec, self.world, target)

    def _trial(self, target: Target) -> Plan:
        world = self.world
        # A subnet that has to wait for the old pool's range cannot be tried.
        subnet = world.system_subnet if blocking(self.spec, world, target) else subnet_of(self.spec, world, target)
        properties = pool_properties(target, self.spec.mark(target.name), subnet, world.pod_network(target.name))
        return plan_trial(world, self.spec.fleet, target.name, properties)

    def _rebuild(self, target: Target) -> Plan:
        reason = f"{'; '.join(target.conflicts)}. There is a gap with no nodes until it is made again"
        deletion = self._delete(target.name, reason, not_carried_over(target), ways_out(target.name, target.conflicts))
        creation = [stage for stage in self._put(target) if stage not in self._subnet_early(target)]
        return self._drain(target.name) + deletion + creation

    def _workflows(self, name: str) -> tuple[str, ...]:
        return live_work(self.world.osmo, self.osmo, name) if self.osmo and self.world.osmo else ()

    def _gain(self, names: list[str]) -> Plan:
        return plan_gain(self.world.osmo, self.osmo, names) if self.osmo and self.world.osmo else []

    def _gain_later(self, name: str) -> Plan:
        if not (self.osmo and name in self.osmo.pools):
            return []
        return [Step("configure", f"OSMO pool {name}", "it opens again on the new nodes", deferred=True)]

    def _drop(self, name: str) -> Plan:
        return plan_drop(self.world.osmo, self.osmo, name) if self.osmo and self.world.osmo else []

    def only_in_osmo(self, leaving: Collection[str]) -> list[str]:
        """List the pools that we made in OSMO whose node pool is gone, or is now kept out of OSMO."""
        if not (self.osmo and self.world.osmo):
            return []
        unwanted = [name for name in owned(self.world.osmo, self.osmo) if name not in (*self.osmo.pools, *leaving)]
        return [name for name in unwanted if name in self.spec.staying or name not in self.world.pools]


def _is_ready(node: Node) -> bool:
    """Return whether a node takes pods. A new one is Ready a little before Kubernetes lifts its startup taints."""
    keys = {taint["key"] for taint in node.taints} - {"node.kubernetes.io/unschedulable"}
    return node.ready and not any(key.startswith(("node.kubernetes.io/", "node.cloudprovider.")) for key in keys)


def _action(target: Target) -> str:
    """Name the step's action. Each phase of a replacement has its own, as the runner lists only an action's last."""
    if not target.kept:
        return "create"
    if target.gains_mark and not (target.changes or target.kept.failed):
        return "adopt"
    if target.hold is not None:
        if not target.wanted["should_enable_auto_scaling"]:
            return "scale"
        return "hold" if "min_count" in target.changes else "update"
    held = target.kept.settings["min_count"]
    lowered = "min_count" in target.changes and (held is None or (target.wanted["min_count"] or 0) < held)
    is_over = target.declared.replaces and not target.predecessors and target.wanted["should_enable_auto_scaling"]
    return "release" if is_over and lowered and set(target.changes) <= set(SCALING) else "update"


def _warning(target: Target) -> str | None:
    if target.kept and target.kept.failed:
        return f"Node pool {target.name} was {target.kept.state}: {target.kept.error}."
    pool = target.declared
    if pool.max_count and pool.should_enable_auto_scaling is None and target.wanted["max_count"] is None:
        return f"The min_count and max_count of {target.name} have no effect without should_enable_auto_scaling."
    return None


def _reason(target: Target) -> str:
    held = f", with at least {target.floor} until {some(target.predecessors)} is gone" if target.floor else ""
    if not target.kept:
        return f"{counted(target.wanted['node_count'], 'node')} of {target.wanted['vm_size']}{held}"
    failure = [f"it is {target.kept.state} ({target.kept.error})"] if target.kept.failed else []
    causes = [*failure, *([f"{some(target.changes)} must change"] if target.changes else [])]
    causes += ["it lacks this fleet's mark"] if target.gains_mark else []
    return (", and ".join(causes) or "it stays, so the tag of its paused autoscaler goes") + held


def _ahead(plan: Plan) -> Plan:
    """Let steps that interrupt nothing go ahead of the work on other pools, which they may be there to take over."""
    return plan if work_at_risk(steps_in(plan)) else _each_step(plan, lambda step: replace(step, fence=True))


def _each_step(plan: Plan, edit: Callable[[Step], Step]) -> Plan:
    return [stage if isinstance(stage, Wait) else tuple(map(edit, steps_in([stage]))) for stage in plan]
