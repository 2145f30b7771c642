#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: ec2_capacity_block
short_description: Buy and extend an EC2 Capacity Block, exactly once
version_added: 0.1.0
description:
  - Buys the earliest offering within O(max_upfront_fee). EC2 can neither cancel nor change a block.
  - A purchase is sent exactly once. After an uncertain reply every run fails, until the block shows or a person sets
    O(not_bought). A block that has ended is not bought again without O(allow_replace).
  - C(scheduled) is a normal state, and the module does not wait for the start.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.moved_from
  - gpufleet.core.common.owner
  - gpufleet.core.common.wait
  - gpufleet.core.common.allow_replace
  - gpufleet.core.ec2.block_search
  - gpufleet.core.connection.aws
  - gpufleet.core.connection.aws_tls
options:
  name:
    description: The block's name within the fleet and cluster.
    type: str
    required: true
  cluster:
    description: The cluster whose pools use it.
    type: str
  max_upfront_fee:
    description: The most that one purchase may cost, in USD. The block and each extension are one purchase each.
    type: float
    required: true
  extend_to:
    description:
      - Extend the block so that it ends no earlier than this. EC2 sells whole days up to 14, and then whole weeks.
      - It sells them only from 56 days to an hour before the end. At other times the task warns.
    type: str
  tags:
    description: Your own tags, set at the purchase.
    type: dict
  settle_timeout:
    description: After a purchase that got no clear answer, how many seconds to look for it.
    type: float
    default: 30
  not_bought:
    description: The token of an uncertain purchase, from its error, once you have made sure that it never happened.
    type: str
"""

EXAMPLES = r"""
- name: A week of B200s in March
  gpufleet.core.ec2_capacity_block:
    fleet: research
    cluster: ml-east
    name: march
    region: us-east-2
    instance_type: p6-b200.48xlarge
    duration_hours: 168
    earliest_start: "2027-03-01"
    max_upfront_fee: 15000
"""

RETURN = r"""
block:
  description: The block, as M(gpufleet.core.ec2_capacity_reservation_info) describes it. Null if there is none yet.
  returned: success
  type: dict
  sample: {id: cr-0123456789abcdef0, state: scheduled, start_date: "2027-03-01T11:30:00Z"}
plan:
  description: The steps taken, or in check mode those that would be.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._providers.aws.blocks.reconciler import BlockReconciler
from ..module_utils._providers.aws.blocks.spec import BLOCK_OPTIONS
from ..module_utils._providers.aws.client import AWS_OPTIONS, AWS_TLS_OPTION


def main() -> None:
    FleetModule(BLOCK_OPTIONS | AWS_OPTIONS | AWS_TLS_OPTION).converge(BlockReconciler)


if __name__ == "__main__":
    main()
