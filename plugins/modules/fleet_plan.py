#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: fleet_plan
short_description: Gather one plan for the fleet, or hold a run to an approved one
version_added: 0.1.0
description:
  - Each playbook that can disrupt or destroy begins and ends with it. It runs on the controller.
  - In check mode it gathers the steps of every module of this collection, prints a summary, saves it to the path in
    the variable C(gpufleet_plan_file), and hands its JSON text on as the stat C(gpufleet_plan).
  - In a real run that has C(gpufleet_plan) or C(gpufleet_approved_plan), it first runs the same command in check mode,
    and fails if more is needed than the plan allows. It notes in the journal that the plan has had its turn to buy.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
options:
  step:
    description:
      - V(begin) comes before any other task, and V(finish) after the last one of a check run. Run each once.
      - V(note_failure) belongs in a C(rescue) section, and puts the host's failure into the plan.
    type: str
    required: true
    choices: [begin, note_failure, finish]
  playbook:
    description: A name for the playbook. A plan is accepted only under the name that it was made with.
    type: str
    default: site
"""

EXAMPLES = r"""
- name: Start a plan, or check the approved one
  gpufleet.core.fleet_plan:
    step: begin
  run_once: true

- name: Show and save the plan
  gpufleet.core.fleet_plan:
    step: finish
  run_once: true
  when: ansible_check_mode
"""

RETURN = r"""
planning:
  description: Whether this run gathers a plan.
  returned: when O(step=begin)
  type: bool
  sample: true
"""
