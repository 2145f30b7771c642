---
- name: Block | Buy it, and give it to its pools
  vars:
    __eks_block: "{{ __eks_blocks[__eks_block_name] }}"
    __eks_block_pools: >-
      {{ __eks_pools | dict2items | selectattr('value.reservation.capacity_block', 'defined')
         | selectattr('value.reservation.capacity_block', '==', __eks_block_name) | map(attribute='key') | list }}
    __eks_block_zones: "{{ __eks_block_pools | map('extract', __eks_zones) | select | list | last | default([]) }}"
  block:
    # Consent for the whole fleet never buys a second block. Only the block's own allow_replace does.
    - name: "Block | {{ __eks_block_name }}"
      gpufleet.core.ec2_capacity_block:
        name: "{{ __eks_block_name }}"
        cluster: "{{ lookup('gpufleet.core.setting', 'eks_cluster_name') }}"
        fleet: "{{ lookup('gpufleet.core.setting', 'eks_fleet') }}"
        fleet_moved_from: "{{ gpufleet_moved_from | default(omit, true) }}"
        instance_type: "{{ __eks_block.instance_type }}"
        duration_hours: "{{ __eks_block.duration_hours }}"
        max_upfront_fee: "{{ __eks_block.max_upfront_fee }}"
        availability_zones: "{{ __eks_block.availability_zones | default(__eks_block_zones) }}"
        journal: "{{ __eks_block.journal | default(lookup('gpufleet.core.setting', 'eks_journal')) | default(omit, true) }}"
        wait_timeout: "{{ __eks_block.wait_timeout | default(lookup('gpufleet.core.setting', 'eks_wait_timeout')) }}"
      module_defaults:
        gpufleet.core.ec2_capacity_block: "{{ __eks_aws_connection | combine(__eks_block) }}"
      register: __eks_block_result

    - name: Block | Have its pools select it
      ansible.builtin.include_tasks: pool.yml
      loop: "{{ __eks_block_pools }}"
      loop_control:
        loop_var: __eks_pool_name
      when: __eks_block_result is changed and not ansible_check_mode

    - name: Block | Say that its pools will select it
      ansible.builtin.debug:
        msg: "would update the classes of {{ __eks_block_pools | join(', ') }} to select the block [deferred]"
      when: __eks_block_result is changed and ansible_check_mode and __eks_block_pools | length > 0
