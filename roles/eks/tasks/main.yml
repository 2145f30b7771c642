---
- name: Check every pool before the first one changes
  gpufleet.core.check_inventory:
    roles: [eks]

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
    eks_changed_pools: []
    __eks_zones: {}

- name: Work from the controller
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  block:
    # Includes, because a plain loop would carry on after a failure and repeat its message for each item.
    - name: Take the pools in turn
      ansible.builtin.include_tasks: pool.yml
      loop: "{{ __eks_pools | list }}"
      loop_control:
        loop_var: __eks_pool_name

    # After the pools, so that nothing is bought for one that could not use it.
    - name: Take the Capacity Blocks in turn
      ansible.builtin.include_tasks: block.yml
      loop: "{{ __eks_blocks | list }}"
      loop_control:
        loop_var: __eks_block_name
      when: lookup('gpufleet.core.setting', 'eks_state') == 'present'

    - name: Remove the pools that are no longer declared
      ansible.builtin.include_tasks: purge.yml
      when: lookup('gpufleet.core.setting', 'eks_purge') and lookup('gpufleet.core.setting', 'eks_state') == 'present'
