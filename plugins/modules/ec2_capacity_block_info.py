#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: ec2_capacity_block_info
short_description: List the EC2 Capacity Blocks that are on offer
version_added: 0.1.0
description:
  - Lists offerings, the earliest first. M(gpufleet.core.ec2_capacity_reservation_info) lists the blocks that you own.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.ec2.block_search
  - gpufleet.core.connection.aws
  - gpufleet.core.connection.aws_tls
"""

EXAMPLES = r"""
- name: See what a week of B200s costs
  gpufleet.core.ec2_capacity_block_info:
    region: us-east-2
    instance_type: p6-b200.48xlarge
    duration_hours: 168
"""

RETURN = r"""
offerings:
  description: What can be bought now. C(upfront_fee) is the total.
  returned: success
  type: list
  elements: dict
  sample:
    - id: cb-0123456789abcdef0
      instance_type: p6-b200.48xlarge
      instance_count: 1
      availability_zone: us-east-2a
      start_date: "2027-03-01T11:30:00Z"
      end_date: "2027-03-08T11:30:00Z"
      upfront_fee: 12580.0
      currency: USD
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._providers.aws.blocks.reconciler import list_offerings
from ..module_utils._providers.aws.blocks.spec import SEARCH_OPTIONS
from ..module_utils._providers.aws.client import AWS_OPTIONS, AWS_TLS_OPTION


def main() -> None:
    FleetModule(SEARCH_OPTIONS | AWS_OPTIONS | AWS_TLS_OPTION).report(list_offerings)


if __name__ == "__main__":
    main()
