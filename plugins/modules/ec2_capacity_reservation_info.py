#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: ec2_capacity_reservation_info
short_description: List EC2 capacity reservations
version_added: 0.1.0
description:
  - Lists a Region's reservations, oldest first. With no filter that includes those which gpufleet did not make.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.connection.aws
  - gpufleet.core.connection.aws_tls
options:
  fleet:
    description: Only those of this fleet.
    type: str
  cluster:
    description: Only those of this cluster.
    type: str
  name:
    description: Only those with this name.
    type: str
  ids:
    description: Only these ids.
    type: list
    elements: str
  states:
    description: Only those in these states, such as V(active). EC2 goes on listing a reservation after it ends.
    type: list
    elements: str
"""

EXAMPLES = r"""
- name: See what the fleet is paying for
  gpufleet.core.ec2_capacity_reservation_info:
    region: us-east-2
    fleet: research
    states: [active]
"""

RETURN = r"""
reservations:
  description: The reservations that match. A block's C(drain_date) is when Karpenter starts to drain its nodes.
  returned: success
  type: list
  elements: dict
  sample:
    - id: cr-0123456789abcdef0
      state: active
      instance_type: g6e.4xlarge
      availability_zone: us-east-2b
      instance_count: 2
      available_instance_count: 1
      instance_match_criteria: open
      reservation_type: default
      start_date: "2026-12-01T09:30:00Z"
      end_date: null
      drain_date: null
      create_date: "2026-12-01T09:30:00Z"
      owner_id: "123456789012"
      tags: {Name: inference}
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._providers.aws.client import AWS_OPTIONS, AWS_TLS_OPTION
from ..module_utils._providers.aws.reservations.info import list_reservations


def main() -> None:
    options = {
        "fleet": {"type": "str"},
        "cluster": {"type": "str"},
        "name": {"type": "str"},
        "ids": {"type": "list", "elements": "str"},
        "states": {"type": "list", "elements": "str"},
    }
    FleetModule(options | AWS_OPTIONS | AWS_TLS_OPTION).report(list_reservations)


if __name__ == "__main__":
    main()
