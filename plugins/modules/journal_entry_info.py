#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: journal_entry_info
short_description: List the journal's records, their leases and their requests
version_added: 0.1.0
description:
  - Reads only the journal, and never calls a provider. A damaged or newer record is listed as such.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.common.journal
  - gpufleet.core.connection.any_cluster
options:
  fleet:
    description: Only this fleet's records.
    type: str
  kind:
    description: Only records of this kind, such as V(ec2-capacity-block).
    type: str
  name:
    description: Only records of resources with this name.
    type: str
"""

EXAMPLES = r"""
- name: See who holds what
  gpufleet.core.journal_entry_info:
    journal: gs://acme-ops/gpufleet
    fleet: research
"""

RETURN = r"""
journal:
  description: The journal that was read.
  returned: success
  type: str
  sample: gs://acme-ops/gpufleet/
entries:
  description:
    - The records, in the order of their keys. C(condition) is V(sound), V(damaged) or V(newer).
    - C(uncertain) says that no answer to a request is on record, and C(may_bill) that its end is not.
    - For a VM's record, C(vms) has each VM's C(id), C(handed_over), C(protected), C(expires_at), C(ending) and
      C(ending_at).
  returned: success
  type: list
  elements: dict
  sample:
    - entry: research/ec2-capacity-block/us-east-2/ml-east/march.json
      location: gs://acme-ops/gpufleet/research/ec2-capacity-block/us-east-2/ml-east/march.json
      fleet: research
      kind: ec2-capacity-block
      scope: [us-east-2, ml-east]
      name: march
      condition: sound
      lease: {id: 0b6c7d8e9f5f, host: ops-1, pid: 4711, expires_at: "2027-02-01T09:01:00Z", lapsed: false}
      uncertain: true
      requests:
        - token: 5f0c1d6e8a7b4c3d9e2f1a0b6c7d8e9f
          status: sent
          sent_at: "2027-02-01T09:00:00Z"
          id: null
          account: "123456789012"
          request: {instance_type: p6-b200.48xlarge}
          may_bill: true
          uncertain: true
      vms: []
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._fleet.records.entries import FILTER_OPTIONS, list_entries
from ..module_utils._fleet.records.opening import JOURNAL_OPTIONS
from ..module_utils._kube.connection import kubeconfig_secrets


def main() -> None:
    FleetModule(FILTER_OPTIONS | JOURNAL_OPTIONS, kubeconfig_secrets).report(list_entries)


if __name__ == "__main__":
    main()
