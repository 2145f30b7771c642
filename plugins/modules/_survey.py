#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _survey
short_description: Private. Compare what a fleet pays for with what its inventory declares
version_added: 0.2.0
description:
  - Only the collection's own playbooks and roles use it, and it may change in any release.
  - It changes nothing at any provider. In the journal it notes the name that a renamed pool keeps.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
options:
  step:
    description:
      - V(names) finds the names that renamed pools keep at their providers.
      - V(report) also warns of what still bills and is no longer declared.
      - V(prepare) also records those names, and judges every host's purchases. These three run once for a play.
      - V(guard) does the same for one host, in a play of the user's.
    type: str
    required: true
    choices: [names, report, prepare, guard]
  members:
    description: What each host declares. The action plugin works this out from the inventory.
    type: list
    elements: dict
    default: []
  partial:
    description: The declarations come from a play, so there may be more of them. The action plugin sets this.
    type: bool
    default: false
"""

EXAMPLES = r"""
# None, since it is private.
"""

RETURN = r"""
# Private.
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._fleet.survey.survey import SURVEY_OPTIONS, connection_secrets, take_survey


def main() -> None:
    module = FleetModule(SURVEY_OPTIONS, connection_secrets)
    module.report(lambda options, deadline: take_survey(options, deadline, module.check_mode))


if __name__ == "__main__":
    main()
