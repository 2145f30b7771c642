"""What EC2 sells, what it costs, and whether the quota has room. Each answer is fetched once."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache

from ...._core.errors import FleetError
from ..client import Aws
from ..costs import hourly_price, vcpu_quota
from ..ec2 import Ec2, Size
from .plan import Candidate
from .spec import ReservationSpec


class Market:
    def __init__(self, aws: Aws, spec: ReservationSpec) -> None:
        self._aws = aws
        self._ec2 = Ec2(aws)
        self._spec = spec
        self._sizes: dict[str, Size] = {}
        self.price = cache(self._price)
        self._spare_vcpus = cache(self._read_spare_vcpus)

    def candidates(self, types: Sequence[str], zones: Sequence[str], count: int) -> tuple[Candidate, ...]:
        """List each type in each zone, in order. With no zones given, use all that offer one of the types."""
        offers = self._ec2.offerings(types) if types else frozenset()
        for name in (each for each in types if all(each != offered for offered, _zone in offers)):
            self._require_real(name)
        zones = zones or sorted({zone for _type, zone in offers})
        return tuple(
            Candidate(each, zone, True, self.price(each), self._quota_shortfall(each, count))
            if (each, zone) in offers
            else Candidate(each, zone, offered=False)
            for each in types
            for zone in zones
        )

    def sizes(self, types: Sequence[str]) -> dict[str, Size]:
        if unknown := sorted(set(types) - self._sizes.keys()):
            self._sizes |= self._ec2.sizes(unknown)
        return {each: self._sizes[each] for each in types if each in self._sizes}

    def _require_real(self, instance_type: str) -> None:
        """Refuse a misspelt type, or its fallback gets bought. One that only this Region lacks is passed over."""
        if instance_type not in (known := self._ec2.known_types()):
            nearest = get_close_matches(instance_type, known, n=1)
            advice = f"Did you mean {nearest[0]}?" if nearest else "Check the spelling."
            raise FleetError(f"EC2 does not offer {instance_type}, and no such instance type is known. {advice}")

    def _price(self, instance_type: str) -> float | None:
        return hourly_price(self._aws, instance_type) or self._spec.hourly_price

    def _quota_shortfall(self, instance_type: str, count: int) -> int:
        spare = self._spare_vcpus(instance_type[0])
        if spare is None:
            return 0
        return max(0, int(self.sizes([instance_type])[instance_type].vcpus * count - spare))

    def _read_spare_vcpus(self, family: str) -> float | None:
        """Estimate the quota's spare vCPUs. It is an upper bound: other instances use it too, and EC2 decides."""
        quota = vcpu_quota(self._aws, family)
        if quota is None:
            return None
        counted = [
            each
            for each in self._ec2.reservations({})
            if (each.state, each.owner_id, each.instance_type[0]) == ("active", self._aws.account(), family)
            and not each.is_block
        ]
        sizes = self.sizes([each.instance_type for each in counted])
        return quota - sum(sizes[each.instance_type].vcpus * each.instance_count for each in counted)
