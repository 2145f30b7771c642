"""Capacity Blocks. Nothing here is idempotent: an offering that is bought twice is charged twice."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from datetime import datetime, timedelta

from lab.aws import catalog
from lab.aws.books import Ec2Books, Reservation, now
from lab.calls import Call, Refusal
from lab.web import Json

HOURLY_FEE = 75
MOST_OFFERINGS = 6


class BlockMarket:
    def __init__(self, books: Ec2Books, describe: Callable[[Reservation], Json]) -> None:
        self._books, self._describe = books, describe
        self.operations: dict[str, Callable[[Call], Json]] = {
            "DescribeCapacityBlockOfferings": self._offer_blocks,
            "PurchaseCapacityBlock": self._sell_block,
            "DescribeCapacityBlockExtensionOfferings": self._offer_extension,
            "PurchaseCapacityBlockExtension": self._sell_extension,
            "DescribeCapacityBlockExtensionHistory": self._history,
        }

    def _offer_blocks(self, call: Call) -> Json:
        params = call.params
        hours, count = _hours(params["CapacityDurationHours"]), params.get("InstanceCount", 1)
        earliest, calendar = params.get("StartDateRange", now()), self._books.settings.block_zones
        first = (now() if calendar else max(now(), earliest)).replace(hour=11, minute=30, second=0, microsecond=0)
        zones = calendar or sorted(
            zone for name, zone in catalog.offerings(call.region) if name == params["InstanceType"]
        )
        offers = [
            {
                "CapacityBlockOfferingId": f"cb-0{secrets.token_hex(8)}",
                "StartDate": first + timedelta(days=day),
                "EndDate": first + timedelta(days=day, hours=hours),
                "CapacityBlockDurationHours": hours,
                **_terms(params["InstanceType"], zone, count, hours),
            }
            for day, zone in enumerate(zones, start=1)
            if first + timedelta(days=day) >= earliest
        ][:MOST_OFFERINGS]
        if self._books.settings.blocks_start_today:
            offers += [_from_now(params["InstanceType"], zones[0], count, hours, longer) for longer in (False, True)]
        offers = [each for each in offers if each["EndDate"] <= params.get("EndDateRange", each["EndDate"])]
        self._books.offerings.update({each["CapacityBlockOfferingId"]: each for each in offers})
        return {"CapacityBlockOfferings": offers[::-1]}

    def _sell_block(self, call: Call) -> Json:
        offer, settings = self._offering(call.params["CapacityBlockOfferingId"]), self._books.settings
        tags = [tag for each in call.params.get("TagSpecifications", []) for tag in each["Tags"]]
        block = self._books.add_reservation(
            offer["InstanceType"],
            offer["AvailabilityZone"],
            count=offer["InstanceCount"],
            tags={tag["Key"]: tag["Value"] for tag in tags},
            match_criteria="targeted",
            start_date=offer["StartDate"],
            end_date=offer["EndDate"],
            account=call.account,
            settled_state="payment-failed" if settings.block_payment_fails else "active",
            pending_seconds=settings.pending_seconds,
        )
        return {"CapacityReservation": self._describe(block)}

    def _offer_extension(self, call: Call) -> Json:
        block, hours = self._extendable(call), _hours(call.params["CapacityBlockExtensionDurationHours"])
        offer = {
            "CapacityBlockExtensionOfferingId": f"cbe-0{secrets.token_hex(8)}",
            "CapacityBlockExtensionStartDate": block.end_date,
            "CapacityBlockExtensionEndDate": block.end_date + timedelta(hours=hours),
            **_terms(block.instance_type, block.zone, block.count, hours),
        }
        self._books.offerings[offer["CapacityBlockExtensionOfferingId"]] = offer
        return {"CapacityBlockExtensionOfferings": [offer]}

    def _sell_extension(self, call: Call) -> Json:
        block, offer = self._extendable(call), self._offering(call.params["CapacityBlockExtensionOfferingId"])
        bought = {"CapacityReservationId": block.id, "CapacityBlockExtensionPurchaseDate": now()}
        self._books.extensions.append(offer | bought | {"CapacityBlockExtensionStatus": "payment-pending"})
        return {"CapacityBlockExtensions": self._books.extensions[-1:]}

    def _history(self, call: Call) -> Json:
        self._take_payments()
        ids = call.params.get("CapacityReservationIds", self._books.reservations)
        return {"CapacityBlockExtensions": [e for e in self._books.extensions if e["CapacityReservationId"] in ids]}

    def _take_payments(self) -> None:
        """The end moves only when the payment has gone through."""
        settings = self._books.settings
        for extension in self._books.extensions:
            bought: datetime = extension["CapacityBlockExtensionPurchaseDate"]
            due = (now() - bought).total_seconds() > settings.pending_seconds
            if due and extension["CapacityBlockExtensionStatus"] == "payment-pending":
                outcome = "failed" if settings.block_payment_fails else "succeeded"
                extension["CapacityBlockExtensionStatus"] = f"payment-{outcome}"
                if not settings.block_payment_fails:
                    block = self._books.reservations[extension["CapacityReservationId"]]
                    block.end_date = extension["CapacityBlockExtensionEndDate"]

    def _extendable(self, call: Call) -> Reservation:
        block = self._books.reservations.get(call.params["CapacityReservationId"])
        unpaid = any(each["CapacityBlockExtensionStatus"] == "payment-pending" for each in self._books.extensions)
        if not block or not block.start_date or block.state not in ("active", "scheduled") or unpaid:
            raise Refusal("InvalidParameterValue", "The Capacity Block cannot be extended now.")
        if not timedelta(hours=1) <= block.end_date - now() <= timedelta(days=56):
            raise Refusal("InvalidParameterValue", "A block can be extended from 56 days to 1 hour before its end.")
        return block

    def _offering(self, offering_id: str) -> Json:
        if offering_id not in self._books.offerings:
            raise Refusal("InvalidParameterValue", f"The offering {offering_id} does not exist.")
        return self._books.offerings[offering_id]


def _from_now(instance_type: str, zone: str, count: int, hours: int, longer: bool) -> Json:
    """Every block ends at 11:30 UTC, so one that starts today falls short of the request or exceeds it."""
    start = now().replace(second=0, microsecond=0)
    due = start + timedelta(hours=hours)
    end = due.replace(hour=11, minute=30)
    end += timedelta(days=(end < due) - (not longer))
    length = int((end - start).total_seconds() // 3600)
    return {
        "CapacityBlockOfferingId": f"cb-0{secrets.token_hex(8)}",
        "StartDate": start,
        "EndDate": end,
        "CapacityBlockDurationHours": length,
        **_terms(instance_type, zone, count, length),
    }


def _hours(hours: int) -> int:
    if not 0 < hours <= 182 * 24 or hours % (24 if hours <= 14 * 24 else 168):
        raise Refusal("InvalidParameterValue", f"{hours} hours is not a duration that is sold.")
    return hours


def _terms(instance_type: str, zone: str, count: int, hours: int) -> Json:
    place = {"InstanceType": instance_type, "AvailabilityZone": zone, "InstanceCount": count}
    return place | {"UpfrontFee": f"{HOURLY_FEE * count * hours}.0000", "CurrencyCode": "USD"}
