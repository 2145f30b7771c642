"""Lists reservations, ours or all, and On-Demand prices."""

from __future__ import annotations

from ...._core.deadline import Deadline
from ...._core.marks import TAG_PREFIX
from ...._core.values import Json, distinct
from ..client import Aws
from ..costs import hourly_prices, spot_prices
from ..ec2 import Ec2
from .plan import describe


def list_reservations(options: Json, deadline: Deadline) -> Json:
    ec2 = Ec2(Aws(options, deadline, options["validate_certs"]))
    tags = {TAG_PREFIX + part: options[part].strip() for part in ("fleet", "cluster", "name") if options[part]}
    ids, states = distinct(options["ids"]), distinct(options["states"])
    found = [
        reservation
        for reservation in ec2.reservations(tags)
        if (not ids or reservation.id in ids) and (not states or reservation.state in states)
    ]
    return {"reservations": [describe(each) for each in sorted(found, key=lambda each: (each.create_date, each.id))]}


def list_prices(options: Json, deadline: Deadline) -> Json:
    aws = Aws(options, deadline)
    types = distinct(options["instance_types"])
    spot: dict[str, Json] = {each: {} for each in types}
    for (instance_type, zone), price in spot_prices(aws, types).items():
        spot[instance_type][zone] = price
    return {"prices": hourly_prices(aws, types), "spot_prices": spot}
