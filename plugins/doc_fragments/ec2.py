# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Options that the modules for EC2's reservations and Capacity Blocks share."""

from __future__ import annotations

from textwrap import indent


class ModuleDocFragment:
    RESERVATION = r"""
options:
  instance_types:
    description:
      - The types to try, in order. Each is tried in every zone before the next.
      - A reservation that is held on any listed type stays as it is.
    type: list
    elements: str
    aliases: [instance_type]
  availability_zones:
    description: The zones to try, in order. Zones that do not offer a type are skipped.
    type: list
    elements: str
    aliases: [availability_zone, az]
  instance_count:
    description: How many instances to hold. It changes in place. A new reservation gets 1 if this is unset.
    type: int
  instance_match_criteria:
    description: Whether any matching instance may use it (V(open)), or only a launch that names it (V(targeted)).
    type: str
    choices: [open, targeted]
  end_date:
    description:
      - When it ends, such as V(2027-03-01T18:00:00Z), or V(never). A time with no offset is UTC.
      - It changes in place. A new reservation has no end if this is unset.
    type: str
  tags:
    description: Your own tags. Keys that start with C(gpufleet:) are the collection's mark.
    type: dict
  purge_tags:
    description: Whether to remove tags that are not given. It has no effect while no tags are given.
    type: bool
    default: true
  settle_timeout:
    description: After a request that got no clear answer, how many seconds to look for it before sending it again.
    type: float
    default: 30
  id:
    description:
      - An existing reservation to use. Nothing is bought.
      - One of this account's is adopted, so a removal cancels it. A shared one or a block is only used.
    type: str
  when_no_capacity:
    description:
      - What to do when no candidate has capacity. V(wait) asks again until the deadline. V(continue) succeeds
        unreserved, with a warning, and the next run tries again.
    type: str
    choices: [fail, wait, continue]
    default: fail
  retry_interval:
    description: The seconds between two rounds of asking.
    type: int
    default: 60
  max_hourly_cost:
    description: A ceiling in USD for the reservation. A dearer candidate, or one of unknown price, is skipped.
    type: float
  hourly_price:
    description: The price of one instance in USD, for where AWS's price list cannot be read.
    type: float
"""

    # Without the annotation, ansible-test would expect a literal.
    POOL_RESERVATION: str = r"""
options:
  reservation:
    description:
      - The reservation of a reserved strategy, as in M(gpufleet.core.ec2_capacity_reservation).
      - By default a new one is one V(targeted) C(g6e.4xlarge), in the first of the cluster's zones that has one.
    type: dict
    suboptions:
      capacity_block_moved_from:
        description: The former name of O(reservation.capacity_block), which it may still have.
        type: str
      capacity_block:
        description:
          - The name of a block of M(gpufleet.core.ec2_capacity_block), in this fleet and cluster.
          - Before it is bought, give its type in O(reservation.instance_types). The pool is then made, empty.
        type: str
""" + indent(RESERVATION.partition("options:\n")[2], "    ")

    BLOCK_SEARCH = r"""
options:
  instance_type:
    description: The instance type, such as V(p6-b200.48xlarge).
    type: str
    required: true
  instance_count:
    description: How many instances, up to 64.
    type: int
    default: 1
  duration_hours:
    description: The block's length. Whole days up to 14, then whole weeks up to 26.
    type: int
    required: true
  availability_zones:
    description: Only offerings in these zones. The role C(eks) defaults to those of the block's pools.
    type: list
    elements: str
  earliest_start:
    description: Only offerings that start at this time or later. A time with no offset is UTC.
    type: str
  latest_end:
    description: Only offerings that end by this time.
    type: str
"""
