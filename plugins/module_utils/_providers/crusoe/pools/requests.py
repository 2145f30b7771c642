"""Works out what became of the last request to Crusoe. Nothing new is sent until that is known. Pure."""

from __future__ import annotations

from ...._core.errors import FleetError
from ...._journal.ledger import CONSISTENCY_SECONDS
from .spec import CrusoePoolSpec
from .world import CREATE, DELETE, GROW, CrusoePoolWorld, Request


def still_awaited(spec: CrusoePoolSpec, world: CrusoePoolWorld) -> str | None:
    """Say what must happen before the pool can be judged, if anything. Raise if a request of this run went wrong."""
    request, operation = world.request, world.operation
    if request and operation and operation.running:
        return f"Crusoe to {request.action} {spec.target} (operation {operation.id}), which may be billing"
    if request and operation and operation.state == "FAILED" and world.request_is_this_runs:
        raise FleetError(
            f"Crusoe failed to {request.action} {spec.target}: {operation.error.rstrip('.') or 'it gave no reason'}. "
            f"Remove the cause and run again, or quote operation {operation.id} to Crusoe."
        )
    # With no pool in sight, any operation that nothing explains may be another run's create.
    for other in world.in_flight:
        if other.pool_id in [pool.id for pool in world.pools] or not world.pools:
            return f"Crusoe's operation {other.id}, which may concern {spec.target}, to end"
    for pool in world.pools:
        if pool.state == "STATE_DELETING":
            return f"Crusoe to delete {spec.target} ({pool.id}), which may be billing"
    if not request or (operation and operation.state == "FAILED"):
        return None
    return _await_instances(spec, world, request) if _shows(world, request) else _await_sign(spec, world, request)


def _shows(world: CrusoePoolWorld, request: Request) -> bool:
    if request.action == DELETE:
        return all(pool.id != request.pool_id for pool in world.pools)
    return world.written_pool is not None


def _await_sign(spec: CrusoePoolSpec, world: CrusoePoolWorld, request: Request) -> str | None:
    age = world.now - request.sent_at
    if request.operation_id:
        patient = world.request_is_this_runs or age < CONSISTENCY_SECONDS
        return f"Crusoe to show the outcome of operation {request.operation_id} on {spec.target}" if patient else None
    if age < spec.settle_timeout:
        return f"a sign of the request to {request.action} {spec.target}, which got no clear answer and may bill"
    if world.request_is_this_runs:
        raise FleetError(
            f"The request to {request.action} {spec.target} got no clear answer, and Crusoe shows no sign of it "
            f"after {spec.settle_timeout:g} s. It was not repeated. "
            "Run again: that run looks once more before it sends."
        )
    return None


def _await_instances(spec: CrusoePoolSpec, world: CrusoePoolWorld, request: Request) -> str | None:
    pool = world.written_pool
    if not (pool and world.request_is_this_runs and request.action in (CREATE, GROW)):
        return None
    if len(pool.instance_ids) >= request.count:
        return None
    error = world.operation.error if world.operation else ""
    # Without an operation nobody can tell that the work is over, and only the deadline ends the wait.
    if not error and (not world.operation or world.now - world.ended_at < spec.settle_timeout):
        return f"{spec.target} to have {request.count} instances (it has {len(pool.instance_ids)})"
    raise FleetError(
        f"Crusoe reports success, but {spec.target} has {len(pool.instance_ids)} of {request.count} nodes: "
        f"{error.rstrip('.') or 'it gave no reason'}. Run again to ask for the rest, or lower count."
    )
