---
- name: Purge | List this fleet's pools
  gpufleet.core.crusoe_node_pool_info:
    cluster: "{{ lookup('gpufleet.core.setting', 'cmk_cluster_name') }}"
    fleet: "{{ lookup('gpufleet.core.setting', 'cmk_fleet') }}"
    crusoe_project: "{{ cmk_project | default(omit, true) }}"
    crusoe_profile: "{{ cmk_profile | default(omit, true) }}"
  module_defaults:
    gpufleet.core.crusoe_node_pool_info: "{{ lookup('gpufleet.core.cluster', 'crusoe_connection') }}"
  vars:
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  register: __cmk_owned

- name: Purge | Take the undeclared ones in turn
  ansible.builtin.include_tasks: pool.yml
  loop: "{{ __cmk_owned.pools | map(attribute='name') | difference(__cmk_pools | list) | sort }}"
  loop_control:
    loop_var: __cmk_pool_name
