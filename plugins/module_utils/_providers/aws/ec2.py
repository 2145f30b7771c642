"""EC2's reservations, offerings, subnets and instances, as plain values."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from ..._core.errors import ServiceError
from ..._core.values import Json, dig, format_time, parse_time
from .client import Aws

# An instance is not billed once it is shutting down.
AWAITED_COUNT_TAG = "aws:ec2capacityreservation:incrementalRequestedQuantity"
BILLED_INSTANCE_STATES = ["pending", "running", "stopping", "stopped"]


@dataclass(frozen=True)
class Reservation:
    id: str
    state: str
    instance_type: str
    availability_zone: str
    instance_count: int
    available_instance_count: int
    instance_match_criteria: str
    end_date: str | None
    create_date: datetime
    owner_id: str
    tags: dict[str, str]
    reservation_type: str
    start_date: str | None

    @property
    def is_block(self) -> bool:
        return self.reservation_type == "capacity-block"

    @property
    def used(self) -> int:
        # In any other state no slot is available, and none is taken either.
        return self.instance_count - self.available_instance_count if self.state == "active" else 0


@dataclass(frozen=True)
class Size:
    vcpus: int
    gpus: int
    # EC2's whole description of the instance type.
    description: Json

    @property
    def gpu(self) -> Json:
        return dict(next(iter(dig(self.description, "GpuInfo", "Gpus", default=())), {}))


@dataclass(frozen=True)
class BlockOffering:
    """A block, or an extension of one, that can be bought now."""

    id: str
    instance_type: str
    instance_count: int
    availability_zone: str
    start_date: str
    end_date: str
    upfront_fee: float
    currency: str

    @property
    def hours(self) -> float:
        start, end = (parse_time(each, "an offering's date") for each in (self.start_date, self.end_date))
        return (end - start).total_seconds() / 3600


@dataclass(frozen=True)
class Extension:
    offering_id: str
    status: str
    end_date: str


class Ec2:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    def reservations(self, tags: Mapping[str, str]) -> list[Reservation]:
        return self._describe_reservations(**({"Filters": _tag_filters(tags)} if tags else {}))

    def reservation(self, reservation_id: str) -> Reservation | None:
        try:
            return next(iter(self._describe_reservations(CapacityReservationIds=[reservation_id])), None)
        except ServiceError as error:
            if error.code == "InvalidCapacityReservationId.NotFound":
                return None
            raise

    def create_reservation(self, request: Json, tags: Mapping[str, str], token: str) -> str:
        reply = self._aws.call(
            "ec2",
            "create_capacity_reservation",
            repeatable=False,
            ClientToken=token,
            InstancePlatform="Linux/UNIX",
            InstanceType=request["instance_type"],
            AvailabilityZone=request["availability_zone"],
            TagSpecifications=[{"ResourceType": "capacity-reservation", "Tags": _tag_list(tags)}],
            **_settings(request),
        )
        return str(reply["CapacityReservation"]["CapacityReservationId"])

    def modify_reservation(self, reservation_id: str, settings: Json) -> None:
        self._aws.call(
            "ec2", "modify_capacity_reservation", CapacityReservationId=reservation_id, **_settings(settings)
        )

    def cancel_reservation(self, reservation_id: str) -> None:
        self._aws.call("ec2", "cancel_capacity_reservation", CapacityReservationId=reservation_id)

    def retag(self, resource_id: str, add: Mapping[str, str], remove: Sequence[str]) -> None:
        if add:
            self._aws.call("ec2", "create_tags", Resources=[resource_id], Tags=_tag_list(add))
        if remove:
            self._aws.call("ec2", "delete_tags", Resources=[resource_id], Tags=[{"Key": key} for key in remove])

    def offerings(self, instance_types: Sequence[str]) -> frozenset[tuple[str, str]]:
        """Return the (type, zone) pairs that EC2 sells. That says nothing about free capacity."""
        offers = self._aws.pages(
            "ec2",
            "describe_instance_type_offerings",
            "InstanceTypeOfferings",
            LocationType="availability-zone",
            Filters=[{"Name": "instance-type", "Values": list(instance_types)}],
        )
        return frozenset((offer["InstanceType"], offer["Location"]) for offer in offers)

    def known_types(self) -> list[str]:
        """List the instance types of every Region, as far as the installed botocore knows them."""
        return self._aws.choices("ec2", "InstanceType")

    def sizes(self, instance_types: Sequence[str]) -> dict[str, Size]:
        """Look up the size of each instance type. A type that the Region lacks is left out."""
        filters = [{"Name": "instance-type", "Values": list(instance_types)}]
        return {
            item["InstanceType"]: Size(
                item["VCpuInfo"]["DefaultVCpus"],
                sum(gpu.get("Count", 0) for gpu in dig(item, "GpuInfo", "Gpus", default=())),
                item,
            )
            for item in self._aws.pages("ec2", "describe_instance_types", "InstanceTypes", Filters=filters)
        }

    def gpu_sizes(self) -> dict[str, Size]:
        """Look up the Region's types that have whole NVIDIA GPUs."""
        found = self.sizes(["g*", "p*"])
        return {name: size for name, size in found.items() if size.gpus and size.gpu.get("Manufacturer") == "NVIDIA"}

    def block_offerings(
        self, instance_type: str, count: int, hours: int, earliest_start: str | None, latest_end: str | None
    ) -> list[BlockOffering]:
        window = {"StartDateRange": earliest_start, "EndDateRange": latest_end}
        offers = self._aws.pages(
            "ec2",
            "describe_capacity_block_offerings",
            "CapacityBlockOfferings",
            InstanceType=instance_type,
            InstanceCount=count,
            CapacityDurationHours=hours,
            **{name: moment for name, moment in window.items() if moment},
        )
        return [_offering(item, "CapacityBlockOfferingId", "StartDate", "EndDate") for item in offers]

    def purchase_block(self, offering_id: str, tags: Mapping[str, str]) -> str:
        reply = self._aws.call(
            "ec2",
            "purchase_capacity_block",
            repeatable=False,
            CapacityBlockOfferingId=offering_id,
            InstancePlatform="Linux/UNIX",
            TagSpecifications=[{"ResourceType": "capacity-reservation", "Tags": _tag_list(tags)}],
        )
        return str(reply["CapacityReservation"]["CapacityReservationId"])

    def extension_offerings(self, block_id: str, hours: int) -> list[BlockOffering]:
        offers = self._aws.pages(
            "ec2",
            "describe_capacity_block_extension_offerings",
            "CapacityBlockExtensionOfferings",
            CapacityReservationId=block_id,
            CapacityBlockExtensionDurationHours=hours,
        )
        names = [f"CapacityBlockExtension{field}" for field in ("OfferingId", "StartDate", "EndDate")]
        return [_offering(item, *names) for item in offers]

    def purchase_extension(self, block_id: str, offering_id: str) -> None:
        self._aws.call(
            "ec2",
            "purchase_capacity_block_extension",
            repeatable=False,
            CapacityReservationId=block_id,
            CapacityBlockExtensionOfferingId=offering_id,
        )

    def extensions(self, block_id: str) -> list[Extension]:
        history = self._aws.pages(
            "ec2",
            "describe_capacity_block_extension_history",
            "CapacityBlockExtensions",
            CapacityReservationIds=[block_id],
        )
        return [
            Extension(
                item["CapacityBlockExtensionOfferingId"],
                item["CapacityBlockExtensionStatus"],
                format_time(item["CapacityBlockExtensionEndDate"]),
            )
            for item in history
        ]

    def subnet_zones(self, tags: Mapping[str, str]) -> tuple[str, ...]:
        subnets = self._aws.pages("ec2", "describe_subnets", "Subnets", Filters=_tag_filters(tags))
        return tuple(sorted({subnet["AvailabilityZone"] for subnet in subnets}))

    def zone_ids(self) -> dict[str, str]:
        """Map each zone that has a subnet to its id, such as use2-az1."""
        subnets = self._aws.pages("ec2", "describe_subnets", "Subnets")
        return {subnet["AvailabilityZone"]: subnet["AvailabilityZoneId"] for subnet in subnets}

    def billed_instances(self, tags: Mapping[str, str]) -> tuple[str, ...]:
        return self._describe_instances(_tag_filters(tags))

    def occupants(self, reservation_id: str) -> tuple[str, ...]:
        """List the instances on a reservation that this account can see. Trust the reservation's counts over it."""
        return self._describe_instances([{"Name": "capacity-reservation-id", "Values": [reservation_id]}])

    def _describe_instances(self, filters: list[Json]) -> tuple[str, ...]:
        filters = [*filters, {"Name": "instance-state-name", "Values": BILLED_INSTANCE_STATES}]
        # Without this parameter EC2 may hide Auto Mode's instances. Older releases of botocore do not know it.
        managed = "IncludeManagedResources"
        extra = {managed: True} if self._aws.accepts("ec2", "DescribeInstances", managed) else {}
        launches = self._aws.pages("ec2", "describe_instances", "Reservations", Filters=filters, **extra)
        return tuple(instance["InstanceId"] for launch in launches for instance in launch["Instances"])

    def _describe_reservations(self, **request: object) -> list[Reservation]:
        return [
            Reservation(
                id=item["CapacityReservationId"],
                state=item["State"],
                instance_type=item["InstanceType"],
                availability_zone=item["AvailabilityZone"],
                instance_count=item["TotalInstanceCount"] or _awaited_count(item),
                available_instance_count=item["AvailableInstanceCount"],
                instance_match_criteria=item["InstanceMatchCriteria"],
                end_date=format_time(item["EndDate"]) if item.get("EndDate") else None,
                create_date=item["CreateDate"],
                owner_id=item["OwnerId"],
                tags={tag["Key"]: tag.get("Value", "") for tag in item.get("Tags", [])},
                reservation_type=item.get("ReservationType", "default"),
                start_date=format_time(item["StartDate"]) if item.get("StartDate") else None,
            )
            for item in self._aws.pages("ec2", "describe_capacity_reservations", "CapacityReservations", **request)
        ]


def _awaited_count(item: Json) -> int:
    """Return the size of a block that has not begun, which EC2 gives only in a tag."""
    counts = (tag.get("Value", "") for tag in item.get("Tags", []) if tag["Key"] == AWAITED_COUNT_TAG)
    return next((int(count) for count in counts if count.isdigit()), 0)


def _offering(item: Json, id_field: str, start_field: str, end_field: str) -> BlockOffering:
    return BlockOffering(
        id=item[id_field],
        instance_type=item["InstanceType"],
        instance_count=item["InstanceCount"],
        availability_zone=item["AvailabilityZone"],
        start_date=format_time(item[start_field]),
        end_date=format_time(item[end_field]),
        upfront_fee=float(item["UpfrontFee"]),
        currency=item["CurrencyCode"],
    )


def _settings(settings: Json) -> Json:
    """Translate the settings that create and modify share into EC2's field names."""
    names = {"instance_count": "InstanceCount", "instance_match_criteria": "InstanceMatchCriteria"}
    request = {name: settings[key] for key, name in names.items() if key in settings}
    if settings.get("end_date"):
        request.update(EndDateType="limited", EndDate=settings["end_date"])
    elif "end_date" in settings:
        request["EndDateType"] = "unlimited"
    return request


def _tag_list(tags: Mapping[str, str]) -> Iterable[Json]:
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


def _tag_filters(tags: Mapping[str, str]) -> list[Json]:
    # In a filter * and ? are wildcards, and a user's name must match only itself.
    return [{"Name": f"tag:{key}", "Values": [re.sub(r"[*?\\]", r"\\\g<0>", value)]} for key, value in tags.items()]
