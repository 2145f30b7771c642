---
- name: Purge | List this fleet's pools
  gpufleet.core.karpenter_node_pool_info:
    cluster: "{{ lookup('gpufleet.core.setting', 'eks_cluster_name') }}"
    fleet: "{{ lookup('gpufleet.core.setting', 'eks_fleet') }}"
  module_defaults:
    gpufleet.core.karpenter_node_pool_info: "{{ __eks_connection }}"
  register: __eks_owned

- name: Purge | Take the undeclared ones in turn
  ansible.builtin.include_tasks: pool.yml
  loop: "{{ (__eks_owned.pools | map(attribute='name') | list + __eks_owned.missing_pools) | difference(__eks_pools) | sort }}"
  loop_control:
    loop_var: __eks_pool_name
