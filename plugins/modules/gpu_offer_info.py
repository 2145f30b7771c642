#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_offer_info
short_description: List the GPU VMs that several clouds offer, cheapest first
version_added: 0.2.0
description:
  - Asks the providers at once, by default all of them, for their prices and their stock.
  - One that does not answer within 40 seconds, or has no credentials, is named and left out.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.common.prices
  - gpufleet.core.vm.choice
  - gpufleet.core.vm.sellers
options:
  fleet:
    description: The fleet whose own reservations count as offers.
    type: str
"""

EXAMPLES = r"""
- name: See where eight H100s can be had in the EU
  gpufleet.core.gpu_offer_info:
    gpus: 8 x H100
    countries: [eu]
    provider_options:
      ec2: {regions: [eu-north-1, eu-central-1]}
"""

RETURN = r"""
offers:
  description:
    - The offers with those GPUs and ways to pay. C(hourly_cost) is in USD for the whole VM, or null if it is unknown.
    - C(available) is null where only a request can tell. C(obstacle) says why a purchase would pass the offer over.
  returned: success
  type: list
  elements: dict
  sample:
    - provider: verda
      gpu: H100 80GB SXM
      gpu_count: 8
      hardware_profile: 8H100.80S.176V
      capacity_type: on-demand
      location: FIN-01
      country: fi
      available: true
      hourly_cost: 18.32
      obstacle: null
unanswered:
  description: By provider, why it gave no answer.
  returned: success
  type: dict
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._fleet.placement.modules import list_offers
from ..module_utils._fleet.placement.sellers import SELLER_OPTIONS, seller_secrets
from ..module_utils._vm.spec import CHOICE_OPTIONS


def main() -> None:
    FleetModule(CHOICE_OPTIONS | SELLER_OPTIONS | {"fleet": {"type": "str"}}, seller_secrets).report(list_offers)


if __name__ == "__main__":
    main()
