"""The EC2 operations that moto lacks, with the refusals of the real ones."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from lab.aws import catalog
from lab.aws.blocks import BlockMarket
from lab.aws.books import Ec2Books, Instance, Reservation, now
from lab.aws.launches import Launches
from lab.calls import Call, Refusal
from lab.web import Json

Resource = TypeVar("Resource", Reservation, Instance)

_RESERVATION_FILTERS: dict[str, Callable[[Reservation], str | None]] = {
    "state": lambda each: each.state,
    "instance-type": lambda each: each.instance_type,
    "availability-zone": lambda each: each.zone,
    "owner-id": lambda each: each.account,
    "instance-platform": lambda each: each.platform,
    "instance-match-criteria": lambda each: each.match_criteria,
    "end-date-type": lambda each: "limited" if each.end_date else "unlimited",
}
_INSTANCE_FILTERS: dict[str, Callable[[Instance], str | None]] = {
    "instance-id": lambda each: each.id,
    "instance-state-name": lambda each: each.state,
    "instance-type": lambda each: each.instance_type,
    "availability-zone": lambda each: each.zone,
    "capacity-reservation-id": lambda each: each.reservation_id,
}


class Ec2Api:
    def __init__(self, books: Ec2Books) -> None:
        self._books = books
        self.launches = Launches(books, _instance_item)
        self.operations: dict[str, Callable[[Call], Json]] = {
            "CreateCapacityReservation": self._create,
            "DescribeCapacityReservations": self._describe,
            "ModifyCapacityReservation": self._modify,
            "CancelCapacityReservation": self._cancel,
            "CreateTags": self._create_tags,
            "DeleteTags": self._delete_tags,
            "DescribeInstances": self._describe_instances,
            **BlockMarket(books, self._reservation_item).operations,
            **self.launches.operations,
        }

    def answer(self, call: Call) -> Json:
        if call.params.get("DryRun"):
            raise Refusal("DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412)
        with self._books.lock:
            return self.operations[call.operation](call)

    def _create(self, call: Call) -> Json:
        params = call.params
        instance_type, zone = params["InstanceType"], _zone(call)
        if len(token := params.get("ClientToken", "")) > 64 or not token.isascii():
            raise _invalid("ClientToken", token)
        if earlier := self._replayed(call, zone):
            return {"CapacityReservation": self._reservation_item(earlier)}
        if instance_type not in catalog.INSTANCE_TYPES:
            raise _invalid("InstanceType", instance_type)
        if any(each.get("ResourceType") != "capacity-reservation" for each in params.get("TagSpecifications", [])):
            raise _invalid("ResourceType", params["TagSpecifications"])
        fields = {
            "count": _count(params["InstanceCount"]),
            "tags": _tags([tag for each in params.get("TagSpecifications", []) for tag in each.get("Tags", [])], {}),
            "match_criteria": _match_criteria(params.get("InstanceMatchCriteria", "open")),
            "end_date": _end_date(params, None),
        }
        if (instance_type, zone) not in catalog.offerings(call.region):
            raise Refusal("Unsupported", f"The instance type {instance_type} is not supported in {zone}.")
        self._require_capacity(instance_type, zone)
        reservation = self._books.add_reservation(
            instance_type,
            zone,
            account=call.account,
            platform=params["InstancePlatform"],
            settled_state="failed" if self._books.capacity(instance_type, zone) == "failed" else "active",
            pending_seconds=self._books.settings.pending_seconds,
            token=token or None,
            request=_token_scope(params),
            **fields,
        )
        return {"CapacityReservation": self._reservation_item(reservation)}

    def _replayed(self, call: Call, zone: str) -> Reservation | None:
        settings, token = self._books.settings, call.params.get("ClientToken")
        for earlier in _visible(self._books.reservations, call):
            if not token or earlier.token != token or not (earlier.is_live or settings.replays_dead_token):
                continue
            if earlier.request != _token_scope(call.params):
                raise Refusal("IdempotentParameterMismatch", "The client token was used with other parameters.")
            if earlier.zone == zone or settings.token_spans_zones:
                return earlier
        return None

    def _require_capacity(self, instance_type: str, zone: str) -> None:
        outcome = self._books.capacity(instance_type, zone)
        if outcome == "none":
            raise Refusal("InsufficientInstanceCapacity", "Insufficient capacity.", 500)
        if outcome == "quota":
            message = f"You have requested more vCPU capacity than your limit allows for {instance_type}."
            raise Refusal(self._books.settings.quota_code, message)

    def _describe(self, call: Call) -> Json:
        if ids := call.params.get("CapacityReservationIds"):
            if "MaxResults" in call.params:
                raise Refusal("InvalidParameterCombination", "MaxResults cannot be used with reservation ids.")
            found = [self._find(call, each, shared_too=True) for each in ids]
        else:
            lag = self._books.settings.listing_lag
            found = [each for each in self._known(call) if each.age >= lag]
        # The owner's tags are not the consumer's to see.
        found = [each if each.account == call.account else replace(each, tags={}) for each in found]
        page, token = self._page(call, _filtered(found, call, _RESERVATION_FILTERS))
        return {"CapacityReservations": [self._reservation_item(each) for each in page], "NextToken": token}

    def _modify(self, call: Call) -> Json:
        params = call.params
        reservation = self._find(call, params["CapacityReservationId"])
        self._require_state(reservation, ["active"])
        count = _count(params.get("InstanceCount", reservation.count))
        criteria = _match_criteria(params.get("InstanceMatchCriteria", reservation.match_criteria))
        end_date = _end_date(params, reservation.end_date)
        used = self._books.used(reservation)
        if criteria != reservation.match_criteria and used:
            raise Refusal("InvalidParameterValue", "The match criteria cannot change while instances are running.")
        if count < used and not self._books.settings.shrinks_below_usage:
            raise Refusal("InvalidParameterValue", f"The instance count cannot be less than the {used} in use.")
        if count > reservation.count:
            self._require_capacity(reservation.instance_type, reservation.zone)
        reservation.count, reservation.match_criteria, reservation.end_date = count, criteria, end_date
        return {"Return": True}

    def _cancel(self, call: Call) -> Json:
        settings = self._books.settings
        reservation = self._find(call, call.params["CapacityReservationId"])
        allowed = {"active": True, "failed": settings.cancels_failed, "pending": settings.cancels_pending}
        self._require_state(reservation, [state for state, cancels in allowed.items() if cancels])
        reservation.end("cancelled")
        return {"Return": True}

    def _create_tags(self, call: Call) -> Json:
        for resource in [
            self._books.instances.get(each) or self._find(call, each) for each in call.params["Resources"]
        ]:
            resource.tags = _tags(call.params["Tags"], resource.tags)
        return {}

    def _delete_tags(self, call: Call) -> Json:
        for reservation in [self._find(call, each) for each in call.params["Resources"]]:
            for tag in call.params.get("Tags", [{"Key": key} for key in reservation.tags]):
                if tag.get("Value") in (None, reservation.tags.get(tag["Key"])):
                    reservation.tags.pop(tag["Key"], None)
        return {}

    def _describe_instances(self, call: Call) -> Json:
        found = _visible(self._books.instances, call)
        found = [each for each in found if call.params.get("IncludeManagedResources") or not each.managed]
        found = [each for each in found if not each.machine or self.launches.known(call.account, each.id)]
        if not call.params.get("InstanceIds"):
            found = [each for each in found if not each.machine or each.machine in self.launches.listed(call.account)]
        if ids := call.params.get("InstanceIds"):
            if unknown := set(ids) - {each.id for each in found}:
                raise Refusal("InvalidInstanceID.NotFound", f"The instance IDs {sorted(unknown)} do not exist")
            found = [each for each in found if each.id in ids]
        page, token = self._page(call, _filtered(found, call, _INSTANCE_FILTERS))
        launches = [{"OwnerId": each.account, "Instances": [_instance_item(each)]} for each in page]
        return {"Reservations": launches, "NextToken": token}

    def _known(self, call: Call) -> list[Reservation]:
        shared = [each for each in self._books.reservations.values() if call.account in each.shared_with]
        return _visible(self._books.reservations, call) + shared

    def _find(self, call: Call, reservation_id: str, shared_too: bool = False) -> Reservation:
        if not re.fullmatch(r"cr-[0-9a-f]{17}", reservation_id):
            raise Refusal("InvalidCapacityReservationId.Malformed", f"The ID {reservation_id} is malformed")
        for reservation in self._known(call) if shared_too else _visible(self._books.reservations, call):
            if reservation.id == reservation_id and reservation.age >= self._books.settings.id_lag:
                return reservation
        raise Refusal("InvalidCapacityReservationId.NotFound", f"The ID {reservation_id} was not found")

    def _require_state(self, reservation: Reservation, states: list[str]) -> None:
        if reservation.state not in states or reservation.start_date:
            raise Refusal(self._books.settings.wrong_state_code, f"{reservation.id} is {reservation.state}.")

    def _page(self, call: Call, found: list[Resource]) -> tuple[list[Resource], str | None]:
        size, token = call.params.get("MaxResults", 1000), call.params.get("NextToken", "0")
        if not 1 <= size <= 1000:
            raise _invalid("MaxResults", size)
        if not token.isdigit():
            raise _invalid("NextToken", token)
        end = int(token) + min(size, self._books.settings.page_size)
        return found[int(token) : end], str(end) if end < len(found) else None

    def _reservation_item(self, reservation: Reservation) -> Json:
        # Until a block begins, its size is only in a tag.
        is_awaited = reservation.state in ("payment-pending", "scheduled")
        size = {"aws:ec2capacityreservation:incrementalRequestedQuantity": str(reservation.count)} if is_awaited else {}
        return {
            "CapacityReservationId": reservation.id,
            "OwnerId": reservation.account,
            "InstanceType": reservation.instance_type,
            "InstancePlatform": reservation.platform,
            "AvailabilityZone": reservation.zone,
            "AvailabilityZoneId": catalog.zone_id(reservation.zone),
            "Tenancy": "default",
            "TotalInstanceCount": 0 if is_awaited else reservation.count,
            "AvailableInstanceCount": self._books.free(reservation),
            "State": reservation.state,
            "CreateDate": reservation.created,
            "StartDate": reservation.start_date or reservation.created,
            "ReservationType": "capacity-block" if reservation.start_date else None,
            "EndDate": reservation.end_date,
            "EndDateType": "limited" if reservation.end_date else "unlimited",
            "InstanceMatchCriteria": reservation.match_criteria,
            "Tags": _tag_items(reservation.tags | size),
        }


def _instance_item(instance: Instance) -> Json:
    machine = instance.machine
    return {
        "InstanceId": instance.id,
        "InstanceType": instance.instance_type,
        "InstanceLifecycle": "spot" if instance.spot else None,
        "LaunchTime": instance.created,
        "Placement": {"AvailabilityZone": instance.zone},
        "State": {"Name": instance.state},
        "StateReason": {"Code": "Server.InsufficientInstanceCapacity"}
        if machine and machine.phase == "sold out"
        else None,
        "PublicIpAddress": machine.address if machine and instance.state == "running" else None,
        "CapacityReservationId": instance.reservation_id,
        "Tags": _tag_items(instance.tags),
    }


def _tag_items(tags: dict[str, str]) -> list[Json] | None:
    return [{"Key": key, "Value": value} for key, value in tags.items()] or None


def _visible(resources: dict[str, Resource], call: Call) -> list[Resource]:
    return [each for each in resources.values() if each.account == call.account and each.zone[:-1] == call.region]


def _filtered(found: list[Resource], call: Call, fields: dict[str, Callable[[Resource], str | None]]) -> list[Resource]:
    def values(resource: Resource, name: str) -> list[str | None]:
        if name == "tag-key":
            return list(resource.tags)
        return [resource.tags.get(name.removeprefix("tag:")) if name.startswith("tag:") else fields[name](resource)]

    for condition in call.params.get("Filters", []):
        name = condition["Name"]
        if name not in fields and name != "tag-key" and not name.startswith("tag:"):
            raise Refusal("InvalidParameterValue", f"The filter '{name}' is invalid")
        pattern = re.compile("|".join(map(_wildcard, condition.get("Values", []))), re.DOTALL)
        found = [
            each for each in found if any(text is not None and pattern.fullmatch(text) for text in values(each, name))
        ]
    return found


def _wildcard(value: str) -> str:
    """In a filter * is any text, ? is at most one character, and a backslash takes the next one as it is."""
    parts = re.findall(r"\\.|.", value, re.DOTALL)
    return "".join({"*": ".*", "?": ".?"}.get(part) or re.escape(part[-1]) for part in parts)


def _token_scope(params: Json) -> Json:
    return {name: value for name, value in params.items() if not name.startswith("AvailabilityZone")}


def _invalid(name: str, value: object) -> Refusal:
    return Refusal("InvalidParameterValue", f"Value ({value}) for parameter {name} is invalid.")


def _zone(call: Call) -> str:
    given = call.params.get("AvailabilityZone") or call.params.get("AvailabilityZoneId")
    if not given:
        raise Refusal("MissingParameter", "The request must contain AvailabilityZone or AvailabilityZoneId")
    for zone in catalog.zones(call.region):
        if zone == call.params.get("AvailabilityZone") or catalog.zone_id(zone) == call.params.get(
            "AvailabilityZoneId"
        ):
            return zone
    raise _invalid("AvailabilityZone", given)


def _count(count: int) -> int:
    if not 1 <= count <= 1000:
        raise _invalid("InstanceCount", count)
    return count


def _match_criteria(criteria: str) -> str:
    if criteria not in ("open", "targeted"):
        raise _invalid("InstanceMatchCriteria", criteria)
    return criteria


def _end_date(params: Json, current: datetime | None) -> datetime | None:
    if "EndDate" not in params and "EndDateType" not in params:
        return current
    if ("EndDate" in params) != (params.get("EndDateType") == "limited"):
        raise Refusal("InvalidParameterCombination", "EndDate is required if and only if EndDateType is limited.")
    if "EndDate" in params and params["EndDate"] <= now():
        raise _invalid("EndDate", params["EndDate"])
    return params.get("EndDate")


def _tags(items: list[Json], existing: dict[str, str]) -> dict[str, str]:
    added = {item.get("Key", ""): item.get("Value", "") for item in items}
    if len(added) < len(items):
        raise Refusal("InvalidParameterValue", "Duplicate tag key specified.")
    for key, value in added.items():
        if not 1 <= len(key) <= 128 or len(value) > 256 or key.lower().startswith("aws:"):
            raise _invalid("Tag", key)
    if len(existing | added) > 50:
        raise Refusal("TagLimitExceeded", "The maximum number of tags for this resource has been reached.")
    return existing | added
