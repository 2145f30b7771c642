"""Single instances: their launch and their end, and the images, groups and Spot prices that go with them."""

from __future__ import annotations

import base64
import secrets
from collections.abc import Callable
from datetime import timedelta

import yaml
from moto.ec2.models import ec2_backends

from lab.aws import catalog
from lab.aws.books import Ec2Books, Instance, Reservation, now
from lab.calls import Call, Refusal
from lab.rented import Machine, Machines
from lab.web import Json

IMAGE = "ami-0123456789abcdef0"
IMAGE_PARAMETER = "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
ARM_IMAGE, PENDING_IMAGE, DEREGISTERED_IMAGE = (f"ami-0{digit * 16}" for digit in "abc")
# Each one's architecture and state.
IMAGES = {IMAGE: ("x86_64", "available"), ARM_IMAGE: ("arm64", "available"), PENDING_IMAGE: ("x86_64", "pending")}
PARAMETERS = {IMAGE_PARAMETER: IMAGE, IMAGE_PARAMETER.replace("x86_64", "arm64"): ARM_IMAGE}
SNAPSHOT_GIB = 75
SPOT_SHARE = 0.4


class Launches(Machines):
    user = "ubuntu"

    def __init__(self, books: Ec2Books, describe: Callable[[Instance], Json]) -> None:
        super().__init__()
        self._books, self._describe = books, describe
        # By name, the port that each admits.
        self.security_groups: dict[str, int] = {}
        self.operations: dict[str, Callable[[Call], Json]] = {
            "RunInstances": self._run,
            "TerminateInstances": self._terminate,
            "StartInstances": self._start,
            "DescribeImages": _describe_images,
            "DescribeSecurityGroups": self._describe_groups,
            "DescribeSpotPriceHistory": self._spot_history,
        }

    def clear(self) -> None:
        super().clear()
        self.security_groups.clear()

    def parameter(self, call: Call) -> Json:
        if (name := call.params["Name"]) not in PARAMETERS:
            raise Refusal("ParameterNotFound", "")
        return {"Parameter": {"Name": name, "Type": "String", "Value": PARAMETERS[name]}}

    def _run(self, call: Call) -> Json:
        params, name = call.params, call.params["InstanceType"]
        [interface] = params["NetworkInterfaces"]
        subnets = ec2_backends[call.account][call.region].describe_subnets(subnet_ids=[interface["SubnetId"]])
        zone, token = subnets[0].availability_zone, params.get("ClientToken", "")
        if len(token) > 64 or (params["MinCount"], params["MaxCount"]) != (1, 1):
            raise Refusal("InvalidParameterValue", "The token or the count is invalid.")
        _check_image(params)
        if earlier := self._replayed(call, zone):
            return {"Instances": [self._describe(earlier)]}
        market = params.get("InstanceMarketOptions", {}).get("MarketType")
        reservation = self._reservation(params, zone, market)
        if (name, zone) not in catalog.offerings(call.region):
            raise Refusal("Unsupported", f"The instance type {name} is not supported in {zone}.")
        if not reservation and name in self.settings.over_quota:
            raise Refusal("MaxSpotInstanceCountExceeded" if market else "VcpuLimitExceeded", "The limit is exceeded.")
        if not reservation and (
            name in self.settings.refused | self.settings.sold_out or self._books.capacity(name, zone) == "none"
        ):
            raise Refusal("InsufficientInstanceCapacity", "Insufficient capacity.", 500)
        [gpu] = catalog.INSTANCE_TYPES[name]["GpuInfo"]["Gpus"]
        keys = yaml.safe_load(base64.b64decode(params["UserData"]))["ssh_authorized_keys"]
        machine = Machine(
            f"i-0{secrets.token_hex(8)}",
            name,
            gpu["Count"],
            f"NVIDIA {gpu['Name']}",
            zone,
            keys[0],
            call.account,
            params,
        )
        tagged = (each for each in params.get("TagSpecifications", ()) if each["ResourceType"] == "instance")
        tags = {tag["Key"]: tag["Value"] for each in tagged for tag in each["Tags"]}
        instance = Instance(
            name, zone, tags, reservation, market == "spot", account=call.account, id=machine.id, machine=machine
        )
        self._books.launch(instance)
        self.start(machine)
        return {"Instances": [self._describe(instance)]}

    def _replayed(self, call: Call, zone: str) -> Instance | None:
        for each in self.machines.values():
            if (each.request.get("ClientToken"), each.location, each.account) == (
                call.params.get("ClientToken"),
                zone,
                call.account,
            ):
                if each.request != call.params:
                    raise Refusal("IdempotentParameterMismatch", "The client token was used with other parameters.")
                if self._books.instances[each.id].state == "terminated":
                    raise Refusal("IdempotentInstanceTerminated", "The instance of that token has been terminated.")
                return self._books.instances[each.id]
        return None

    def _reservation(self, params: Json, zone: str, market: str | None) -> Reservation | None:
        wish = params.get("CapacityReservationSpecification", {})
        fitting = [
            each
            for each in self._books.live_reservations()
            if (each.instance_type, each.zone) == (params["InstanceType"], zone)
        ]
        if named := wish.get("CapacityReservationTarget", {}).get("CapacityReservationId"):
            found = next((each for each in fitting if each.id == named), None)
            if not found or bool(found.start_date) != (market == "capacity-block"):
                raise Refusal("InvalidParameterValue", "The reservation does not match the launch.")
            return found
        # Unless told otherwise, an On-Demand instance takes any open slot.
        is_open = not market and wish.get("CapacityReservationPreference", "open") == "open"
        return next(
            (each for each in fitting if is_open and each.match_criteria == "open" and self._books.free(each)), None
        )

    def _own(self, call: Call) -> list[Machine]:
        machines = [self.known(call.account, each) for each in call.params["InstanceIds"]]
        if not all(machines):
            raise Refusal("InvalidInstanceID.NotFound", "The instance does not exist")
        return machines

    def _terminate(self, call: Call) -> Json:
        for machine in self._own(call):
            self.terminate(machine, self.settings.termination_seconds)
        return {}

    def _start(self, call: Call) -> Json:
        for machine in self._own(call):
            machine.phase = "running"
        return {}

    def _describe_groups(self, call: Call) -> Json:
        vpc = ec2_backends[call.account][call.region].default_vpc.id
        return {
            "SecurityGroups": [
                {"GroupId": f"sg-{number:017x}", "GroupName": name, "VpcId": vpc}
                | {"IpPermissions": [{"IpProtocol": "tcp", "FromPort": port, "ToPort": port}]}
                for number, (name, port) in enumerate(self.security_groups.items())
            ]
        }

    def _spot_history(self, call: Call) -> Json:
        prices = self._books.settings.prices
        # The newest comes first, and without a start there are 90 days of them.
        changes = [(1, SPOT_SHARE), *([] if "StartTime" in call.params else [(48, 0.9)])]
        return {
            "SpotPriceHistory": [
                {"InstanceType": name, "AvailabilityZone": zone, "SpotPrice": f"{prices[name] * share:.6f}"}
                | {"ProductDescription": "Linux/UNIX", "Timestamp": now() - timedelta(hours=hours)}
                for hours, share in changes
                for name, zone in sorted(catalog.offerings(call.region))
                if name in call.params["InstanceTypes"] and name in prices
            ]
        }


def _describe_images(call: Call) -> Json:
    [image] = call.params["ImageIds"]
    # For a while after it was deregistered, an image is left out and is no error.
    if image == DEREGISTERED_IMAGE:
        return {"Images": []}
    architecture, state = _image(image)
    disks = [{"DeviceName": "/dev/sdb", "VirtualName": "ephemeral0"}]
    disks += [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": SNAPSHOT_GIB}}]
    described = {"ImageId": image, "Architecture": architecture, "State": state}
    return {"Images": [described | {"RootDeviceName": "/dev/sda1", "BlockDeviceMappings": disks}]}


def _image(image: str) -> tuple[str, str]:
    if image not in IMAGES:
        code = "NotFound" if image.startswith("ami-") else "Malformed"
        raise Refusal(f"InvalidAMIID.{code}", f"The image id '[{image}]' does not exist")
    return IMAGES[image]


def _check_image(params: Json) -> None:
    architecture, state = _image(params["ImageId"])
    if state != "available":
        raise Refusal("InvalidAMIID.Unavailable", f"The image is {state}, and cannot be run")
    if architecture not in catalog.INSTANCE_TYPES[params["InstanceType"]]["ProcessorInfo"]["SupportedArchitectures"]:
        raise Refusal("InvalidParameterValue", "The architecture of the instance type does not match that of the AMI.")
    if any(each["Ebs"]["VolumeSize"] < SNAPSHOT_GIB for each in params.get("BlockDeviceMappings", ())):
        raise Refusal("InvalidBlockDeviceMapping", f"The volume is smaller than its snapshot of {SNAPSHOT_GIB}GB")
