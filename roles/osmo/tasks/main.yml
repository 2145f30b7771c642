---
- name: Require a map of node pools
  ansible.builtin.fail:
    msg: The role osmo has no node pools. Set osmo_node_pools or aks_node_pools to the map.
  when: osmo_node_pools is not mapping and osmo_node_pools is falsy

- name: Bring OSMO up to date
  gpufleet.core.osmo_pools:
    fleet: "{{ lookup('gpufleet.core.setting', 'osmo_fleet') }}"
    fleet_moved_from: "{{ gpufleet_moved_from | default(omit, true) }}"
    cluster: "{{ lookup('gpufleet.core.setting', 'osmo_cluster_name') }}"
    node_pools: "{{ osmo_node_pools }}"
    state: "{{ lookup('gpufleet.core.setting', 'osmo_state') }}"
    purge: "{{ lookup('gpufleet.core.setting', 'osmo_purge') }}"
    allow_adopt: "{{ lookup('gpufleet.core.setting', 'osmo_allow_adopt') }}"
    when_busy: "{{ lookup('gpufleet.core.setting', 'osmo_when_busy') }}"
    wait: "{{ lookup('gpufleet.core.setting', 'osmo_wait') }}"
    wait_timeout: "{{ lookup('gpufleet.core.setting', 'osmo_wait_timeout') }}"
  module_defaults:
    gpufleet.core.osmo_pools: "{{ query('gpufleet.core.cluster', 'connection', 'osmo') | combine }}"
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
