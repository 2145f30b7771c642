#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: journal_entry
short_description: Release a lease, settle an uncertain request, or set a damaged journal record aside
version_added: 0.1.0
description:
  - Changes one record of the journal, and never calls a provider. M(gpufleet.core.journal_entry_info) lists them.
  - A record that a newer release wrote is never changed.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.journal
  - gpufleet.core.connection.any_cluster
options:
  entry:
    description: The record, by its C(entry) or its C(location). Errors print the location.
    type: str
    required: true
  state:
    description:
      - V(released) frees the record's lease.
      - V(settled) records your word on one request. It waits for a run that holds the lease.
      - V(set_aside) keeps a copy of a damaged record beside it, and empties the record. A sound one stays.
    type: str
    required: true
    choices: [released, settled, set_aside]
  lease_id:
    description: The lease to release. Needed while it has not lapsed, since its holder then fails at its next write.
    type: str
  token:
    description: The request to settle.
    type: str
  outcome:
    description:
      - What you found at the provider. If you are wrong, the next run may pay twice.
      - V(never_made) lets the next run send a new request. It is refused if the provider gave an id.
      - V(ended) says that it no longer bills. Buying a reservation, block or VM again then needs C(allow_replace).
    type: str
    choices: [never_made, ended]
"""

EXAMPLES = r"""
- name: The console shows that this purchase never happened
  gpufleet.core.journal_entry:
    journal: s3://acme-ops/gpufleet
    entry: research/ec2-capacity-block/us-east-2/ml-east/march.json
    state: settled
    token: 5f0c1d6e8a7b4c3d9e2f1a0b6c7d8e9f
    outcome: never_made

- name: Start again from what the provider shows
  gpufleet.core.journal_entry:
    entry: research/ec2-capacity-reservation/us-east-2/ml-east/gpu-inf.json
    state: set_aside
"""

RETURN = r"""
record:
  description: The record as last read, as M(gpufleet.core.journal_entry_info) describes it.
  returned: success
  type: dict
plan:
  description: The step taken, or in check mode planned, with C(action), C(target), C(reason) and C(impact).
  returned: success
  type: list
  elements: dict
"""

from ..module_utils._core.module import TIMEOUT_OPTION, FleetModule
from ..module_utils._fleet.records.opening import JOURNAL_OPTIONS
from ..module_utils._fleet.records.plan import REPAIR_OPTIONS
from ..module_utils._fleet.records.reconciler import RepairReconciler
from ..module_utils._kube.connection import kubeconfig_secrets


def main() -> None:
    options = REPAIR_OPTIONS | JOURNAL_OPTIONS | TIMEOUT_OPTION
    FleetModule(options, kubeconfig_secrets).converge(RepairReconciler)


if __name__ == "__main__":
    main()
