"""EC2's instances, behind the `Cloud` interface."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ...._core.deadline import Deadline
from ...._core.errors import ServiceError
from ...._core.marks import TAG_PREFIX
from ...._core.module import STATE_OPTION
from ...._core.options import as_list
from ...._core.runner import THREADS
from ...._core.values import Json, dig, distinct
from ...._journal.ledger import Attempt
from ...._journal.send import Refused, made_nothing
from ...._vm.cloud import (
    DISK_OPTION,
    IMAGE_OPTIONS,
    ON_DEMAND,
    RESERVED,
    SPOT,
    SSH_PORT_OPTION,
    Cloud,
    Hardware,
    IsWanted,
    Offer,
    State,
    Vm,
    preparing,
    ssh_port,
)
from ...._vm.label import digest
from ..client import AWS_OPTIONS, NO_CAPACITY_CODE, Aws
from .region import Region

T = TypeVar("T")

STATES = {
    "running": State.READY,
    "stopped": State.STOPPED,
    "shutting-down": State.TERMINATING,
    "terminated": State.TERMINATED,
}
# Not Name, which people edit.
MARK_TAG = f"{TAG_PREFIX}vm"
SOLD_OUT = (
    NO_CAPACITY_CODE,
    "Unsupported",
    "SpotMaxPriceTooLow",
    "ReservationCapacityExceeded",
    "IdempotentInstanceTerminated",
)
# These hold for one zone or Region, so another may do.
LOCAL = ("InsufficientFreeAddressesInSubnet", "InvalidAMIID.NotFound", "ParameterNotFound", "PendingVerification")
OVER_QUOTA = ("VcpuLimitExceeded", "InstanceLimitExceeded", "MaxSpotInstanceCountExceeded")
NO_SUCH_INSTANCE = ("InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed")
PLACE_OPTIONS: Json = {
    "regions": {"type": "list", "elements": "str"},
    "private_address": {"type": "bool", "default": False},
}
LAUNCH_OPTIONS: Json = {
    "security_groups": {"type": "list", "elements": "str", "default": ["gpufleet-ssh"]},
    "subnet_ids": {"type": "list", "elements": "str"},
    "reservation_ids": {"type": "list", "elements": "str"},
}


class Ec2Cloud(Cloud):
    provider, title = "ec2", "EC2"
    user = "ubuntu"
    connection_options = AWS_OPTIONS | PLACE_OPTIONS | SSH_PORT_OPTION
    vm_options = STATE_OPTION | IMAGE_OPTIONS | DISK_OPTION | LAUNCH_OPTIONS
    bills_when_stopped = False
    can_rename = True

    def __init__(self, options: Json, deadline: Deadline) -> None:
        launch = {name: rules.get("default") for name, rules in self.vm_options.items()}
        self._options, self._deadline = launch | options | {"ssh_port": ssh_port(options)}, deadline
        first = [self._open(name) for name in distinct(as_list(options["regions"])) or [options["region"]]]
        self._selling = self._regions = {each.aws.region: each for each in first}
        self._region_of: dict[str, Region] = {}

    def account(self) -> str:
        return next(iter(self._regions.values())).aws.account()

    def offers(self, is_wanted: IsWanted) -> list[Offer]:
        return _from_each(self._selling, lambda region: region.offers(is_wanted))

    def prices(self, is_wanted: IsWanted) -> list[Offer]:
        return _from_each(self._selling, lambda region: region.prices(is_wanted))

    def listing(self) -> list[Vm]:
        return _from_each(self._regions, self._marked)

    def recall(self, attempts: Sequence[Attempt]) -> list[Vm]:
        zones = (dig(each.request, "location") for each in attempts if each.open)
        others = {name: self._open(name) for name in set(map(_region_name, filter(None, zones))) - set(self._regions)}
        self._regions = self._regions | others
        return _from_each(others, self._marked)

    def find(self, vm_id: str) -> Vm | None:
        for region in [self._region_of[vm_id]] if vm_id in self._region_of else self._regions.values():
            try:
                return next(iter(self._described(region, InstanceIds=[vm_id])), None)
            except ServiceError as error:
                if error.code not in NO_SUCH_INSTANCE:
                    raise
        return None

    def create(self, label: str, hardware: Hardware, public_key: str) -> str:
        region = self._regions[_region_name(hardware.location or "")]
        with preparing(hardware, LOCAL):
            request = self._launch(region, hardware, public_key)
        tags = [{"Key": key, "Value": label} for key in ("Name", MARK_TAG)]
        request["TagSpecifications"] = [{"ResourceType": kind, "Tags": tags} for kind in ("instance", "volume")]
        try:
            # The label holds the journal's token, so EC2 answers a request that is sent again with the same instance.
            reply = region.aws.call("ec2", "run_instances", repeatable=False, ClientToken=digest(label, 64), **request)
        except ServiceError as error:
            try_next = error.code in (*SOLD_OUT, *LOCAL, *OVER_QUOTA)
            # A mismatch means that an earlier send has launched something.
            if try_next or (made_nothing(error) and error.code != "IdempotentParameterMismatch"):
                message = f"Cannot create a VM ({hardware}). {error}"
                raise Refused(message, error.code, try_next, error.code in OVER_QUOTA) from error
            raise
        self._region_of[vm_id := str(reply["Instances"][0]["InstanceId"])] = region
        return vm_id

    def terminate(self, vm_id: str) -> None:
        try:
            self._region_of[vm_id].aws.call("ec2", "terminate_instances", InstanceIds=[vm_id])
        except ServiceError as error:
            if error.code not in NO_SUCH_INSTANCE:
                raise

    def rename(self, vm_id: str, label: str) -> None:
        self._region_of[vm_id].ec2.retag(vm_id, {MARK_TAG: label}, ())

    def set_power(self, vm_id: str, running: bool) -> None:
        """Start an instance that was shut down from inside. The module has no state that stops one."""
        self._region_of[vm_id].aws.call("ec2", "start_instances", InstanceIds=[vm_id])

    def _open(self, name: str | None) -> Region:
        return Region(Aws(self._options | {"region": name}, self._deadline), self._options)

    def _launch(self, region: Region, hardware: Hardware, public_key: str) -> Json:
        image = region.image(hardware.hardware_profile)
        disk = {"VolumeSize": self._options["disk_gib"], "VolumeType": "gp3", "DeleteOnTermination": True}
        interface = {"DeviceIndex": 0, "Groups": list(region.network.group_ids)}
        interface |= {"SubnetId": dict(region.network.subnets).get(hardware.location or "", "")}
        request: Json = {
            "MinCount": 1,
            "MaxCount": 1,
            "ImageId": image["ImageId"],
            "InstanceType": hardware.hardware_profile,
            "NetworkInterfaces": [interface | {"AssociatePublicIpAddress": not self._options["private_address"]}],
            "BlockDeviceMappings": [{"DeviceName": image.get("RootDeviceName", "/dev/sda1"), "Ebs": disk}],
            "MetadataOptions": {"HttpTokens": "required"},
            "UserData": f"#cloud-config\n{json.dumps({'ssh_authorized_keys': [public_key]})}\n",
        }
        if hardware.capacity_type == SPOT:
            # A persistent request would buy again by itself.
            once = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
            return request | {"InstanceMarketOptions": {"MarketType": "spot", "SpotOptions": once}}
        if not hardware.reservation:
            # By default it could take a slot that is meant for a pool.
            return request | {"CapacityReservationSpecification": {"CapacityReservationPreference": "none"}}
        target = {"CapacityReservationTarget": {"CapacityReservationId": hardware.reservation}}
        reservation = region.ec2.reservation(hardware.reservation)
        market = (
            {"InstanceMarketOptions": {"MarketType": "capacity-block"}} if reservation and reservation.is_block else {}
        )
        return request | market | {"CapacityReservationSpecification": target}

    def _marked(self, region: Region) -> list[Vm]:
        return self._described(region, Filters=[{"Name": "tag-key", "Values": [MARK_TAG]}])

    def _described(self, region: Region, **request: object) -> list[Vm]:
        launches = region.aws.pages("ec2", "describe_instances", "Reservations", **request)
        vms = [self._vm(region, item) for launch in launches for item in launch["Instances"]]
        self._region_of |= {vm.id: region for vm in vms}
        return vms

    def _vm(self, region: Region, item: Json) -> Vm:
        status, reason = item["State"]["Name"], dig(item, "StateReason", "Code")
        state, tags = (
            STATES.get(status, State.PENDING),
            {each["Key"]: each.get("Value", "") for each in item.get("Tags", ())},
        )
        host = item.get("PrivateIpAddress" if self._options["private_address"] else "PublicIpAddress")
        reservation = item.get("CapacityReservationId", "")
        kind = SPOT if item.get("InstanceLifecycle") == SPOT else RESERVED if reservation else ON_DEMAND
        disks = [each["Ebs"] for each in item.get("BlockDeviceMappings", ()) if "Ebs" in each]
        return Vm(
            id=item["InstanceId"],
            state=State.PENDING if state is State.READY and not host else state,
            status=f"{status}: {reason}" if reason and state is State.TERMINATED else status,
            label=tags.get(MARK_TAG) or tags.get("Name", ""),
            # LaunchTime moves with each start, and the root disk stays attached.
            created=min([item["LaunchTime"], *(each["AttachTime"] for each in disks)]).timestamp(),
            hardware=region.hardware(item["InstanceType"], item["Placement"]["AvailabilityZone"], kind, reservation),
            host=host,
            port=self._options["ssh_port"],
            volumes=tuple(each["VolumeId"] for each in disks if not each["DeleteOnTermination"]),
        )


def _from_each(regions: dict[str, Region], read: Callable[[Region], list[T]]) -> list[T]:
    with ThreadPoolExecutor(THREADS) as pool:
        return [each for found in pool.map(read, regions.values()) for each in found]


def _region_name(zone: str) -> str:
    return re.sub(r"(?<=\d)[a-z].*|(?<=\d)-.*", "", zone)
