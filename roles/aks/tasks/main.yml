---
- name: Check the variables
  gpufleet.core.check_inventory:
    roles: [aks]

- name: Refuse a purchase that nothing could use, or that may exist under an old name
  gpufleet.core.fleet_survey:
    step: guard
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  register: __gpufleet_survey

# One task for the whole map and for OSMO, because a replacement interleaves them.
- name: Converge the node pools
  gpufleet.core.aks_node_pools:
    fleet: "{{ lookup('gpufleet.core.setting', 'aks_fleet') }}"
    fleet_moved_from: "{{ gpufleet_moved_from | default(omit, true) }}"
    cluster_name: "{{ lookup('gpufleet.core.setting', 'aks_cluster_name') }}"
    node_pools: "{{ lookup('gpufleet.core.cluster', 'aks_pools') }}"
    state: "{{ lookup('gpufleet.core.setting', 'aks_state') }}"
    purge: "{{ lookup('gpufleet.core.setting', 'aks_purge') and lookup('gpufleet.core.setting', 'aks_state') == 'present' }}"
    allow_adopt: "{{ lookup('gpufleet.core.setting', 'aks_allow_adopt') }}"
    allow_replace: "{{ lookup('gpufleet.core.setting', 'aks_allow_replace') }}"
    network_security_group_id: "{{ aks_network_security_group_id | default(omit, true) }}"
    nat_gateway_id: "{{ aks_nat_gateway_id | default(omit, true) }}"
    osmo: "{{ lookup('gpufleet.core.cluster', 'osmo') | default(omit, true) }}"
    when_busy: "{{ lookup('gpufleet.core.setting', 'aks_when_busy') }}"
    wait_timeout: "{{ aks_wait_timeout | default('', true) or gpufleet_wait_timeout | default(omit, true) }}"
  module_defaults:
    gpufleet.core.aks_node_pools: "{{ lookup('gpufleet.core.cluster', 'pool_connection') }}"
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  register: __aks_result

- name: Note the pools that changed
  ansible.builtin.set_fact:
    aks_changed_pools: "{{ __aks_result.changed_pools }}"
