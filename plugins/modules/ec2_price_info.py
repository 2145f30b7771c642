#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: ec2_price_info
short_description: Look up the prices of EC2 instance types
version_added: 0.1.0
description:
  - Reads the Region's list prices for Linux. It needs C(pricing:GetProducts) and C(ec2:DescribeSpotPriceHistory).
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.connection.aws
options:
  instance_types:
    description: The types to look up.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Compare two types
  gpufleet.core.ec2_price_info:
    region: us-east-2
    instance_types: [g6e.2xlarge, g6e.4xlarge]
"""

RETURN = r"""
prices:
  description: USD for one instance and one hour, by type. Null for a price that cannot be read.
  returned: success
  type: dict
  sample: {g6e.4xlarge: 3.0042}
spot_prices:
  description: The present Spot prices in USD, by type and then by zone.
  returned: success
  type: dict
  sample: {g6e.4xlarge: {us-east-2a: 1.12}}
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._providers.aws.client import AWS_OPTIONS
from ..module_utils._providers.aws.reservations.info import list_prices


def main() -> None:
    options = {"instance_types": {"type": "list", "elements": "str", "required": True}}
    FleetModule(options | AWS_OPTIONS).report(list_prices)


if __name__ == "__main__":
    main()
