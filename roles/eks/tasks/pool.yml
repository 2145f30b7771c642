---
- name: "Pool | {{ __eks_pool_name }}"
  gpufleet.core.karpenter_node_pool:
    name: "{{ __eks_pool_name }}"
    cluster: "{{ lookup('gpufleet.core.setting', 'eks_cluster_name') }}"
    fleet: "{{ lookup('gpufleet.core.setting', 'eks_fleet') }}"
    fleet_moved_from: "{{ gpufleet_moved_from | default(omit, true) }}"
    journal: "{{ __eks_pool.journal | default(lookup('gpufleet.core.setting', 'eks_journal')) | default(omit, true) }}"
    state: "{{ 'absent' if lookup('gpufleet.core.setting', 'eks_state') == 'absent' else __eks_pool.state | default('present') }}"
    when_busy: "{{ __eks_pool.when_busy | default(lookup('gpufleet.core.setting', 'eks_when_busy')) }}"
    allow_replace: "{{ __eks_pool.allow_replace | default(lookup('gpufleet.core.setting', 'eks_allow_replace')) }}"
    wait_timeout: "{{ __eks_pool.wait_timeout | default(lookup('gpufleet.core.setting', 'eks_wait_timeout')) }}"
    # The stack comes after the capacity, so its plugin cannot be there yet.
    check_device_plugin: >-
      {{ __eks_pool.check_device_plugin
         | default(gpu_stack_kind is undefined or lookup('gpufleet.core.setting', 'gpu_stack_kind') == 'none') }}
  module_defaults:
    gpufleet.core.karpenter_node_pool: "{{ __eks_connection | combine(__eks_pool) }}"
  vars:
    # Only a purge comes here with a name that is not declared.
    __eks_pool: "{{ __eks_pools.get(__eks_pool_name, {'state': 'absent'}) }}"
  register: __eks_result

- name: Pool | Note the outcome
  ansible.builtin.set_fact:
    eks_changed_pools: "{{ eks_changed_pools | union([__eks_pool_name] if __eks_result is changed else []) }}"
    __eks_zones: "{{ __eks_zones | combine({__eks_pool_name: __eks_result.zones}) }}"
