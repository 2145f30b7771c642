#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: ec2_capacity_reservation
short_description: Hold exactly one EC2 capacity reservation, with fallbacks
version_added: 0.1.0
description:
  - Reserves the first candidate that EC2 can serve. It moves on at once after a capacity error, or a reservation
    that settles into C(failed). A quota error stops it, since the quota covers the whole Region.
  - A killed run, a lost reply or a second run at the same time does not buy twice.
  - It never cancels a reservation that has instances on it, or shrinks one below its use.
  - A reservation that is on no listed candidate is replaced with O(allow_replace), the new one before the old one goes.
  - An option that is unset leaves an existing reservation alone. A new one is V(open), in any zone of the Region.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.moved_from
  - gpufleet.core.common.owner
  - gpufleet.core.common.state
  - gpufleet.core.common.wait
  - gpufleet.core.common.allow_replace
  - gpufleet.core.ec2.reservation
  - gpufleet.core.connection.aws
  - gpufleet.core.connection.aws_tls
options:
  name:
    description: The reservation's name within the fleet and cluster.
    type: str
    required: true
  cluster:
    description: The cluster that it serves. It keeps equal names in different clusters apart.
    type: str
"""

EXAMPLES = r"""
- name: Hold two L40S instances, wherever they can be had
  gpufleet.core.ec2_capacity_reservation:
    fleet: research
    name: inference
    region: us-east-2
    instance_types: [g6e.4xlarge, g6e.2xlarge]
    availability_zones: [us-east-2a, us-east-2b]
    instance_count: 2

- name: Stop paying for them
  gpufleet.core.ec2_capacity_reservation:
    fleet: research
    name: inference
    region: us-east-2
    state: absent
"""

RETURN = r"""
reservation:
  description: What is held, as M(gpufleet.core.ec2_capacity_reservation_info) describes it. Null if nothing is.
  returned: success
  type: dict
  sample: {id: cr-0123456789abcdef0, state: active, instance_type: g6e.4xlarge, availability_zone: us-east-2b}
attempts:
  description: The candidates that this run tried or skipped, in order.
  returned: always
  type: list
  elements: dict
  contains:
    instance_type:
      description: The candidate's type.
      type: str
    availability_zone:
      description: The candidate's zone.
      type: str
    outcome:
      description:
        - V(not_offered), V(too_expensive), V(no_capacity), V(quota), V(refused), V(failed) or V(uncertain).
        - Or the reservation's state in EC2.
      type: str
    id:
      description: The reservation's id, if one was made.
      type: str
    error:
      description: EC2's error code, if there was one.
      type: str
plan:
  description: The steps taken, or in check mode those that would be.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._core.module import (
    MOVE_OPTIONS,
    OWNER_OPTIONS,
    REPLACE_OPTION,
    STATE_OPTION,
    TIMEOUT_OPTION,
    WAIT_OPTION,
    FleetModule,
)
from ..module_utils._providers.aws.client import AWS_OPTIONS, AWS_TLS_OPTION
from ..module_utils._providers.aws.reservations.reconciler import ReservationReconciler
from ..module_utils._providers.aws.reservations.spec import RESERVATION_OPTIONS


def main() -> None:
    options = {"name": {"type": "str", "required": True}, "cluster": {"type": "str"}, **RESERVATION_OPTIONS}
    common = OWNER_OPTIONS | MOVE_OPTIONS | STATE_OPTION | WAIT_OPTION | TIMEOUT_OPTION | REPLACE_OPTION
    FleetModule(options | common | AWS_OPTIONS | AWS_TLS_OPTION).converge(ReservationReconciler.from_options)


if __name__ == "__main__":
    main()
