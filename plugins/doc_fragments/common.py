# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Options and attributes that mean the same in every module."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  wait_timeout:
    description:
      - One deadline for the whole task, in seconds or like V(20m).
      - Running out fails, and says what was still awaited.
    type: int
    default: 1200
attributes:
  check_mode:
    description:
      - Lists the steps that a real run would take, and writes nothing.
      - Each step in C(plan) has C(action), C(target), C(reason) and C(impact), and where they apply C(hourly_cost),
        C(busy), C(needs) and C(deferred).
    support: full
  diff_mode:
    description: Shows each target before and after.
    support: full
"""

    INFO = r"""
options: {}
attributes:
  check_mode:
    description: The module only reads, so check mode makes no difference.
    support: full
  diff_mode:
    description: The module changes nothing, so there is no diff.
    support: N/A
"""

    SERIES = r"""
options: {}
attributes:
  check_mode:
    description: As the modules that it runs.
    support: full
  diff_mode:
    description: As the modules that it runs.
    support: full
"""

    OWNER = r"""
options:
  fleet:
    description: The owner's name. It is part of the mark by which later runs find the resource.
    type: str
    required: true
  journal:
    description:
      - Where purchases are recorded before they are made. A directory, C(s3://BUCKET/PREFIX),
        C(azblob://ACCOUNT/CONTAINER/PREFIX), C(gs://BUCKET/PREFIX), C(hcp://ORGANIZATION/WORKSPACE) or
        C(k8s://NAMESPACE/NAME).
      - A journal in HCP Terraform takes its token from E(TFE_TOKEN), and another address from E(TFE_ADDRESS).
      - Under AWX a directory is refused, unless it is given as C(file:///PATH?durable=true).
      - Runs that share a journal take turns, so everyone who manages a fleet must use the same one.
      - Defaults to E(GPUFLEET_JOURNAL). Without either, what is bought for a cluster is recorded in that cluster, and
        nothing else is bought.
    type: str
"""

    TENANT = r"""
options:
  fleet:
    description: The owner's name. Only what has this fleet's mark is removed, so set it where fleets share a cluster.
    type: str
"""

    FLEET_MOVED_FROM = r"""
options:
  fleet_moved_from:
    description: The fleet's former name. What has that mark is taken over, and gets the mark of O(fleet).
    type: str
"""

    MOVED_FROM = r"""
options:
  moved_from:
    description: The former O(name). What was bought under it is kept under the new name, with its record.
    type: str
"""

    JOURNAL = r"""
options:
  journal:
    description:
      - The journal. A directory, C(s3://BUCKET/PREFIX), C(azblob://ACCOUNT/CONTAINER/PREFIX), C(gs://BUCKET/PREFIX),
        C(hcp://ORGANIZATION/WORKSPACE) or C(k8s://NAMESPACE/NAME).
      - Defaults to E(GPUFLEET_JOURNAL), then to the journal in the cluster that an option such as O(eks_cluster)
        names, then to C(gpufleet/journal) under the user's state directory.
    type: str
notes:
  - With O(journal) set, only the AWS options count, for S3. The other stores take credentials from the environment.
"""

    NODES = r"""
options:
  label_selector:
    description: The nodes, by a selector as kubectl takes it, a list of its terms, or a mapping of labels.
    type: raw
    aliases: [label_selectors]
  names:
    description: The nodes, by name. One that does not exist is an error. Give this or O(label_selector).
    type: list
    elements: str
    aliases: [name]
"""

    HELM = r"""
options:
  binary_path:
    description: The Helm program, if it is not C(helm) on the path.
    type: path
  allow_adopt:
    description: Consent to change or remove a release of this name that this module did not install.
    type: bool
    default: false
  pending_timeout:
    description:
      - After how many seconds a pending revision counts as abandoned, and is dropped. Until then the task waits for it.
    type: int
    default: 600
"""

    STATE = r"""
options:
  state:
    description: Whether it should exist.
    type: str
    choices: [present, absent]
    default: present
"""

    WAIT = r"""
options:
  wait:
    description: Whether to wait for the outcome after the last step. Waits between steps always happen.
    type: bool
    default: true
"""

    WHEN_BUSY = r"""
options:
  when_busy:
    description:
      - What to do when a step would interrupt running work, or nobody can tell whether it would.
      - V(fail) refuses before anything changes, and names the work. V(wait) waits for it, until O(wait_timeout).
        V(evict) interrupts it.
    type: str
    choices: [fail, wait, evict]
    default: fail
"""

    HEALTH = r"""
options:
  ignore_health:
    description: Health checks to leave out, such as V(pcie), V(xid) or V(xid_94).
    type: list
    elements: str
    default: []
"""

    XIDS = r"""
options:
  xid_actions:
    description: Your own action for some Xids and SXids, by code. It is V(none), V(reset), V(reboot) or V(replace).
    type: dict
    default: {}
"""

    LOAD = r"""
options:
  duration:
    description: The load test ends within about this many seconds, a third of which go to the products.
    type: int
    default: 30
  hang_timeout:
    description: A GPU that takes no step for this many seconds has hung. Defaults to two minutes over O(duration).
    type: int
  if_not_tested:
    description: What to do if the test cannot run. GPUs that are in use always get only a warning.
    type: str
    choices: [fail, warn]
    default: fail
  dcgm_run:
    description: The run of C(dcgmi diag) at O(level=dcgm). NVIDIA gives seconds, 2 minutes, 15 minutes and 2 hours.
    type: int
    choices: [1, 2, 3, 4]
    default: 2
"""

    POOL_SHARING = r"""
options:
  time_slicing:
    description:
      - How many pods share each GPU of this pool. V(1) is no sharing, whatever the cluster's default.
      - It becomes a node label, which M(gpufleet.core.gpu_stack) serves. A change needs idle nodes.
    type: int
  mig_profile:
    description: The MIG profile of this pool's GPUs, such as V(all-1g.10gb), in the same way. V(all-disabled) ends it.
    type: str
"""

    ALLOW_REPLACE = r"""
options:
  allow_replace:
    description: Consent to replace machines, and to buy again what has expired or was ended from outside.
    type: bool
    default: false
"""

    PRICES = r"""
options:
  prices:
    description: USD for one machine and one hour, by machine type. It counts where the provider publishes no price.
    type: dict
    default: {}
"""

    WITH_COST = r"""
options:
  with_cost:
    description: Also look up the provider's prices, in USD an hour. One that is not known is null.
    type: bool
    default: false
"""
