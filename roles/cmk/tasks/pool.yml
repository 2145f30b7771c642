---
- name: "Pool | {{ __cmk_pool_name }}"
  gpufleet.core.crusoe_node_pool:
    name: "{{ __cmk_pool_name }}"
    cluster: "{{ lookup('gpufleet.core.setting', 'cmk_cluster_name') }}"
    fleet: "{{ lookup('gpufleet.core.setting', 'cmk_fleet') }}"
    fleet_moved_from: "{{ gpufleet_moved_from | default(omit, true) }}"
    crusoe_project: "{{ cmk_project | default(omit, true) }}"
    crusoe_profile: "{{ cmk_profile | default(omit, true) }}"
    gpu_taint: "{{ cmk_gpu_taint | default('', true) }}"
    journal: "{{ __cmk_pool.journal | default(lookup('gpufleet.core.setting', 'cmk_journal')) | default(omit, true) }}"
    state: "{{ 'absent' if lookup('gpufleet.core.setting', 'cmk_state') == 'absent' else __cmk_pool.state | default('present') }}"
    when_busy: "{{ __cmk_pool.when_busy | default(lookup('gpufleet.core.setting', 'cmk_when_busy')) }}"
    wait_timeout: "{{ __cmk_pool.wait_timeout | default(lookup('gpufleet.core.setting', 'cmk_wait_timeout')) }}"
  module_defaults:
    gpufleet.core.crusoe_node_pool: "{{ gpufleet_connection | default({}, true) | combine(__cmk_pool) }}"
  vars:
    # Only a purge comes here with a name that is not declared.
    __cmk_pool: "{{ __cmk_pools.get(__cmk_pool_name, {'state': 'absent'}) }}"
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  register: __cmk_result

- name: Pool | Note the outcome
  ansible.builtin.set_fact:
    cmk_changed_pools: "{{ cmk_changed_pools + ([__cmk_pool_name] if __cmk_result is changed else []) }}"
    __cmk_pools_to_taint: "{{ __cmk_pools_to_taint + ([__cmk_pool_name] if __cmk_result.needs_tainter else []) }}"
