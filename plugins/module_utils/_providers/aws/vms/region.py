"""What one Region offers a VM: its types, prices and reservations, and a network to launch into."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

from ...._core.errors import ServiceError, some
from ...._core.marks import TAG_PREFIX, Mark
from ...._core.values import Json, dig, parse_time
from ...._vm.cloud import ON_DEMAND, RESERVED, SPOT, Hardware, IsWanted, Offer
from ..client import Aws
from ..costs import hourly_prices, spot_prices, vcpu_quota
from ..ec2 import Ec2, Reservation, Size

# A Region's name does not tell its country: eu-west-2 is London.
_REGIONS = {
    "us": "us-east-1 us-east-2 us-west-1 us-west-2 us-gov-east-1 us-gov-west-1",
    "ca": "ca-central-1 ca-west-1",
    "jp": "ap-northeast-1 ap-northeast-3",
    "in": "ap-south-1 ap-south-2",
    "au": "ap-southeast-2 ap-southeast-4",
    "de": "eu-central-1",
    "ch": "eu-central-2",
    "se": "eu-north-1",
    "it": "eu-south-1",
    "es": "eu-south-2",
    "ie": "eu-west-1",
    "gb": "eu-west-2",
    "fr": "eu-west-3",
    "kr": "ap-northeast-2",
    "sg": "ap-southeast-1",
    "id": "ap-southeast-3",
    "my": "ap-southeast-5",
    "th": "ap-southeast-7",
    "hk": "ap-east-1",
    "br": "sa-east-1",
    "il": "il-central-1",
    "ae": "me-central-1",
    "bh": "me-south-1",
    "za": "af-south-1",
    "mx": "mx-central-1",
}
COUNTRIES = {region: country for country, regions in _REGIONS.items() for region in regions.split()}
IMAGE_PARAMETER = "/aws/service/deeplearning/ami/{}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"


@dataclass(frozen=True)
class Network:
    group_ids: tuple[str, ...] = ()
    # By zone.
    subnets: tuple[tuple[str, str], ...] = ()
    # Why no VM could be reached here.
    problem: str = ""


class Region:
    def __init__(self, aws: Aws, options: Json) -> None:
        self.aws, self.ec2, self._options = aws, Ec2(aws), options
        # By id or parameter, so that the image that was checked is the one that is launched.
        self._images: dict[str, Json] = {}

    @cached_property
    def sizes(self) -> dict[str, Size]:
        return self.ec2.gpu_sizes()

    def hardware(self, instance_type: str, zone: str | None, kind: str = ON_DEMAND, reservation: str = "") -> Hardware:
        size, country = self.sizes.get(instance_type), COUNTRIES.get(self.aws.region)
        if not size:
            return Hardware(instance_type, 0, kind, zone, reservation, country=country)
        # EC2 does not name the form. The P family has boards, and the G family cards.
        form, mib = "SXM" if instance_type[0] == "p" else "PCIe", dig(size.gpu, "MemoryInfo", "SizeInMiB", default=0)
        name = f"{size.gpu['Name'].replace(' Server', '')} {round(mib / 1024)}GB {form}"
        return Hardware(instance_type, size.gpus, kind, zone, reservation, gpu_name=name, country=country)

    def offers(self, is_wanted: IsWanted) -> list[Offer]:
        self._images.clear()
        image_problem = cache(self._image_problem)
        return [
            replace(each, obstacle=self._obstacle(each) or image_problem(each.hardware.hardware_profile))
            if each.hardware.location
            else each
            for each in self.prices(is_wanted)
        ]

    def prices(self, is_wanted: IsWanted) -> list[Offer]:
        """List the offers. EC2 does not publish its stock, so only a launch can tell that one is sold out."""
        wanted = [name for name in self.sizes if is_wanted(self.hardware(name, None))]
        unwanted = [Offer(self.hardware(name, None), False) for name in self.sizes if name not in wanted]
        return [*self._priced(wanted), *unwanted] if wanted else unwanted

    @cached_property
    def network(self) -> Network:
        """Find the user's security groups, and a subnet of their VPC in each zone. We make neither."""
        names, region, port = self._options["security_groups"], self.aws.region, self._options["ssh_port"]
        every = self.aws.pages("ec2", "describe_security_groups", "SecurityGroups")
        groups = [each for each in every if each["GroupId"] in names or each["GroupName"] in names]
        vpcs = sorted({each["VpcId"] for each in groups})
        if not any(_admits(rule, port) for each in groups for rule in each["IpPermissions"]):
            return Network(problem=f"{region} has no security group {some(names)} that admits SSH (security_groups)")
        if len(vpcs) > 1:
            return Network(problem=f"security_groups names groups of {some(vpcs)}, and must name one VPC's by id")
        chosen, is_private = self._options["subnet_ids"], self._options["private_address"]
        subnets = {
            each["AvailabilityZone"]: each["SubnetId"]
            for each in sorted(
                self.aws.pages("ec2", "describe_subnets", "Subnets", Filters=[{"Name": "vpc-id", "Values": vpcs}]),
                key=lambda each: each["SubnetId"],
            )
            if (each["SubnetId"] in chosen if chosen else is_private or each["MapPublicIpOnLaunch"])
        }
        return Network(tuple(sorted(each["GroupId"] for each in groups)), tuple(subnets.items()))

    def image(self, instance_type: str) -> Json:
        """Describe the image to boot. One that EC2 does not show has only its id."""
        if (name := self._image_name(instance_type)) not in self._images:
            image = name
            if name.startswith("/"):
                image = self.aws.call("ssm", "get_parameter", Name=name)["Parameter"]["Value"]
            described = self.aws.call("ec2", "describe_images", ImageIds=[image])["Images"]
            self._images[name] = next(iter(described), {"ImageId": image})
        return self._images[name]

    def _image_name(self, instance_type: str) -> str:
        usual = IMAGE_PARAMETER.format("arm64" if "arm64" in self._processors(instance_type) else "x86_64")
        return self._options["image"] or usual

    def _processors(self, instance_type: str) -> list[str]:
        return list(dig(self.sizes[instance_type].description, "ProcessorInfo", "SupportedArchitectures"))

    def _image_problem(self, instance_type: str) -> str:
        """Say why a launch would be refused for its image, before a replacement ends the old VM."""
        name = self._image_name(instance_type)
        try:
            image = self.image(instance_type)
        except ServiceError as error:
            # A passing fault says nothing of the image, and must not hand the purchase to a dearer fallback.
            if error.transient:
                raise
            # A launch begins with the same calls. Other Regions may have the image, and a stopped VM needs none.
            return f"the image {name} cannot be read. {str(error).rstrip('.')}"
        if "State" not in image:
            return f"{self.aws.region} has no image {name}"
        if image["State"] != "available":
            return f"the image {name} is {image['State']}"
        if image["Architecture"] not in self._processors(instance_type):
            return f"the image {name} is for {image['Architecture']}, which the type is not"
        root = (each for each in image.get("BlockDeviceMappings", ()) if each["DeviceName"] == image["RootDeviceName"])
        least = max((dig(each, "Ebs", "VolumeSize", default=0) for each in root), default=0)
        return f"the image {name} needs a disk_gib of {least} or more" if self._options["disk_gib"] < least else ""

    def _priced(self, types: list[str]) -> Iterator[Offer]:
        for each in (each for each in self._reservations() if each.instance_type in types):
            hardware = self.hardware(each.instance_type, each.availability_zone, RESERVED, each.id)
            end = parse_time(each.end_date, "EndDate").timestamp() if each.end_date else None
            yield Offer(hardware, each.available_instance_count > 0, 0.0, ends_at=end)
        on_demand, spot = hourly_prices(self.aws, types), spot_prices(self.aws, types)
        quotas = {family: vcpu_quota(self.aws, family) for family in {name[0] for name in types}}
        for name, zone in sorted(self.ec2.offerings(types)):
            limit, vcpus, quota = quotas[name[0]], self.sizes[name].vcpus, f"{self.aws.region} {name[0]}"
            lack = f"it has {vcpus} vCPUs, and the quota is {limit:g}" if limit is not None and limit < vcpus else ""
            ways = self.sizes[name].description["SupportedUsageClasses"]
            if ON_DEMAND in ways:
                yield Offer(self.hardware(name, zone), True, on_demand[name], lack, quota, is_stock_known=False)
            if SPOT in ways:
                yield Offer(
                    self.hardware(name, zone, SPOT),
                    True,
                    spot.get((name, zone)),
                    quota=f"{quota} {SPOT}",
                    is_stock_known=False,
                )

    def _reservations(self) -> Iterator[Reservation]:
        """Yield those that are named, and the fleet's own that were not bought for a cluster."""
        fleet = (self._options.get("fleet") or "").strip()
        for each in (each for each in self.ec2.reservations({}) if each.state == "active"):
            mark = Mark.read(each.tags, TAG_PREFIX)
            if each.id in (self._options["reservation_ids"] or ()) or (
                mark and mark.fleet == fleet and not mark.cluster
            ):
                yield each

    def _obstacle(self, offer: Offer) -> str:
        has_subnet = offer.hardware.location in dict(self.network.subnets)
        return offer.obstacle or self.network.problem or ("" if has_subnet else "the VPC has no usable subnet there")


def _admits(rule: Json, port: int) -> bool:
    return bool(
        rule["IpProtocol"] == "-1" or (rule["IpProtocol"] == "tcp" and rule["FromPort"] <= port <= rule["ToPort"])
    )
