#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: ec2_capacity_probe
short_description: Find which instance type and zone can be reserved right now
version_added: 0.1.0
description:
  - EC2 has no way to ask, so it reserves each candidate, sees whether that becomes active, and cancels it. Each
    success bills for the seconds that it lasts.
  - It leaves nothing behind. The fleet's next probe clears up after a killed one, and EC2 itself ends a probe's
    reservation soon after O(wait_timeout).
  - In check mode it asks nothing, and RV(available) is null.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.owner
  - gpufleet.core.connection.aws
  - gpufleet.core.connection.aws_tls
options:
  instance_types:
    description: The types to try, in order.
    type: list
    elements: str
    required: true
    aliases: [instance_type]
  availability_zones:
    description: The zones to try, in order. By default all that offer the type.
    type: list
    elements: str
    aliases: [availability_zone, az]
  instance_count:
    description: How many instances must be free in one zone.
    type: int
    default: 1
  first_only:
    description: Whether to stop at the first candidate that has capacity.
    type: bool
    default: true
  settle_timeout:
    description: After a request that got no clear answer, how many seconds to look for it.
    type: float
    default: 30
"""

EXAMPLES = r"""
- name: Find every zone with four free L40S instances
  gpufleet.core.ec2_capacity_probe:
    fleet: research
    region: us-east-2
    instance_types: [g6e.4xlarge]
    instance_count: 4
    first_only: false
"""

RETURN = r"""
available:
  description: The candidates that had capacity. Null if EC2 was not asked.
  returned: always
  type: list
  elements: dict
  sample: [{instance_type: g6e.4xlarge, availability_zone: us-east-2b}]
attempts:
  description: Every candidate with its C(outcome), which may also be V(available) or V(not_asked).
  returned: always
  type: list
  elements: dict
plan:
  description: The steps taken, or in check mode those that would be.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._core.module import OWNER_OPTIONS, TIMEOUT_OPTION, FleetModule
from ..module_utils._providers.aws.client import AWS_OPTIONS, AWS_TLS_OPTION
from ..module_utils._providers.aws.reservations.probe import PROBE_OPTIONS, ProbeReconciler


def main() -> None:
    FleetModule(PROBE_OPTIONS | OWNER_OPTIONS | TIMEOUT_OPTION | AWS_OPTIONS | AWS_TLS_OPTION).converge(ProbeReconciler)


if __name__ == "__main__":
    main()
