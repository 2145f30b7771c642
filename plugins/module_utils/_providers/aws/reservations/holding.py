"""The journal entry and the EC2 reservations that go with one mark."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from ...._core.deadline import Deadline
from ...._core.errors import ServiceError
from ...._core.marks import TAG_PREFIX, TOKEN_TAG, Mark
from ...._core.values import Json
from ...._journal.acquire import Acquirer
from ...._journal.entry import record_key
from ...._journal.ledger import Attempt, Ledger, Observation, Phase, Status
from ...._journal.records import Journal, ResourceRecord
from ...._journal.send import Refused
from ...journals import open_journal
from ..client import NO_CAPACITY_CODE, Aws
from ..ec2 import Ec2, Reservation
from ..eks import eks_access
from .spec import ReservationSpec

QUOTA_CODES = {"InstanceLimitExceeded", "VcpuLimitExceeded"}
OUTCOMES = {NO_CAPACITY_CODE: "no_capacity", "Unsupported": "not_offered"}
# EC2 adds states. One that we do not know may bill, so it counts as pending.
PHASES = {
    "active": Phase.LIVE,
    "scheduled": Phase.LIVE,
    "failed": Phase.FAILED,
    "payment-failed": Phase.FAILED,
    "unsupported": Phase.FAILED,
    "cancelling": Phase.CANCELLED,
    "cancelled": Phase.CANCELLED,
    "expired": Phase.EXPIRED,
}
RESERVATION, BLOCK = "ec2-capacity-reservation", "ec2-capacity-block"


class HeldReservation:
    """One mark's reservations and journal record. It also makes the EC2 calls for its own acquirer."""

    def __init__(self, kind: str, spec: ReservationSpec, aws: Aws, journal: Journal, deadline: Deadline) -> None:
        self._blocks = kind == BLOCK
        self._spec = spec
        self._ec2 = Ec2(aws)
        self.entry_for: Callable[[str], ResourceRecord] = lambda each: journal.record(
            spec.mark, lambda mark: record_key(mark.fleet, each, aws.region, mark.cluster, mark.name), deadline
        )
        self.entry = self.entry_for(kind)
        self.account = f"AWS account {aws.account()}, {aws.region}"
        self.acquirer = Acquirer(self, self.entry, aws.account(), spec.settle_timeout)

    def observe(self, adopted: Collection[Reservation] = ()) -> tuple[Ledger, dict[str, Reservation]]:
        recorded = self.acquirer.recorded()
        found = find_marked(self._ec2, self._spec.mark, self._blocks) | {each.id: each for each in adopted}
        # A search by tag lags behind, and tags can be edited. An id does neither.
        wanted = {each.id for each in recorded if each.id and (each.open or each.token in self.acquirer.tried)}
        for reservation in filter(None, map(self._ec2.reservation, sorted(wanted - found.keys()))):
            found[reservation.id] = reservation
        ledger = self.acquirer.ledger(recorded, [_observation(each) for each in found.values()])
        return replace(ledger, prepaid=self._blocks), found

    def create(self, request: Json, token: str) -> str:
        tags = self._spec.user_tags | self._spec.mark.fields(TAG_PREFIX) | {TOKEN_TAG: token}
        try:
            if self._blocks:
                return self._ec2.purchase_block(request["id"], tags)
            return self._ec2.create_reservation(request, tags, token)
        except ServiceError as error:
            if not is_definite(error):
                raise
            message = f"Cannot reserve {request['instance_type']} for {self._spec.mark.name}. {advised(error)}"
            raise Refused(message, error.code, try_next=error.code in OUTCOMES) from error

    def release(self, resource_id: str) -> None:
        # A block comes here only when its payment has failed, and EC2 has then released it.
        if self._blocks:
            return
        try:
            self._ec2.cancel_reservation(resource_id)
        except ServiceError:
            # After a lost reply the client asks again, and EC2 refuses to cancel what it has just cancelled.
            found = self._ec2.reservation(resource_id)
            if not found or PHASES.get(found.state) is not Phase.CANCELLED:
                raise

    def tried(self) -> dict[tuple[str, str], Attempt]:
        """Return this run's latest attempt for each type and zone."""
        attempts = self.acquirer.tried.values()
        return {(a.request["instance_type"], a.request["availability_zone"]): a for a in attempts if a.request}


def journal_for(options: Json, mark: Mark, aws: Aws, deadline: Deadline) -> Journal:
    """Open the journal for a module that has no Kubernetes options, and so reaches a cluster by its name alone."""
    return open_journal(options, deadline, (lambda: eks_access(aws, mark.cluster)) if mark.cluster else None, aws)


def find_marked(ec2: Ec2, mark: Mark, blocks: bool) -> dict[str, Reservation]:
    """Find the reservations that have the mark, in its present spelling or a former one."""
    return {
        each.id: each
        for spelling in mark.spellings
        for each in ec2.reservations({f"{TAG_PREFIX}fleet": spelling.fleet, f"{TAG_PREFIX}name": spelling.name})
        if Mark.read(each.tags, TAG_PREFIX) == spelling and each.is_block == blocks
    }


def is_definite(error: ServiceError) -> bool:
    """Return whether EC2 certainly made nothing. A mismatch means that an earlier send of this token did arrive."""
    if error.status is None:
        return error.code == "ParamValidationError"
    return (error.status < 500 or error.code in OUTCOMES) and error.code != "IdempotentParameterMismatch"


def advised(error: ServiceError) -> str:
    if error.code not in QUOTA_CODES:
        return str(error)
    return (
        f"{error} This is the Region's On-Demand vCPU quota for that instance family, so no other zone can help. "
        "Raise it in Service Quotas, or reserve less."
    )


def attempt_entry(instance_type: str, zone: str, outcome: str, attempt: Attempt | None = None) -> Json:
    """Build one item of the `attempts` that modules return."""
    details = {"id": attempt and attempt.id, "error": attempt and attempt.error}
    return {"instance_type": instance_type, "availability_zone": zone, "outcome": outcome, **details}


def outcome_of(attempt: Attempt, reservations: Mapping[str, Reservation]) -> str:
    if attempt.status is Status.REFUSED:
        return "quota" if attempt.error in QUOTA_CODES else OUTCOMES.get(attempt.error or "", "refused")
    if attempt.status is Status.FAILED:
        return "failed"
    states = (each.state for each in reservations.values() if each.tags.get(TOKEN_TAG) == attempt.token)
    return next(states, "uncertain")


def _observation(reservation: Reservation) -> Observation:
    return Observation(
        id=reservation.id,
        token=reservation.tags.get(TOKEN_TAG, ""),
        created=reservation.create_date.timestamp(),
        phase=PHASES.get(reservation.state, Phase.PENDING),
        state=reservation.state,
        # A block cannot be cancelled, so a twin of one is for a person to settle.
        in_use=reservation.used > 0 or reservation.is_block,
    )
