---
- name: Check every pool before the first one changes
  gpufleet.core.check_inventory:
    roles: [cmk]

- name: Refuse a purchase that nothing could use, or that may exist under an old name
  gpufleet.core.fleet_survey:
    step: guard
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  register: __gpufleet_survey

- name: Start the lists of pools
  ansible.builtin.set_fact:
    cmk_changed_pools: []
    __cmk_pools_to_taint: []

# An include, because a plain loop would carry on after a failure and repeat its message for each pool.
- name: Take the pools in turn
  ansible.builtin.include_tasks: pool.yml
  loop: "{{ __cmk_pools | list }}"
  loop_control:
    loop_var: __cmk_pool_name

- name: Remove the pools that are no longer declared
  ansible.builtin.include_tasks: purge.yml
  when: lookup('gpufleet.core.setting', 'cmk_purge') and lookup('gpufleet.core.setting', 'cmk_state') == 'present'

- name: Keep the taint on future nodes of pools that cannot hold it
  ansible.builtin.include_role:
    name: gpufleet.core.gpu_taint
    rolespec_validate: false
  vars:
    gpu_taint_name: cmk-pools
    gpu_taint_label_selector: "crusoe.ai/nodepool.name in ({{ __cmk_pools_to_taint | sort | join(',') }})"
    gpu_taint_taint: "{{ cmk_gpu_taint }}"
    gpu_taint_state: present
  when: __cmk_pools_to_taint | length > 0

- name: Remove what tainted them
  ansible.builtin.include_role:
    name: gpufleet.core.gpu_taint
    rolespec_validate: false
  vars:
    gpu_taint_name: cmk-pools
    gpu_taint_label_selector: crusoe.ai/nodepool.name
    gpu_taint_taint: "{{ cmk_gpu_taint | default('nvidia.com/gpu=present:NoSchedule', true) }}"
    gpu_taint_state: absent
  when: __cmk_pools_to_taint | length == 0
