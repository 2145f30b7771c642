---
# Acts on gpu_hosts, or on the group that __hosts_group names. docs/rolling.md describes the order.
- name: Pin the hosts that need no interruption
  hosts: "{{ groups[__hosts_group | default('gpu_hosts')] | default([]) | reject('in', groups._gpufleet_no_vm | default([])) | list }}"
  gather_facts: false
  tags: [hosts]
  tasks:
    - name: Plan, then change or queue the host
      ansible.builtin.import_tasks: tasks/role.yml
      vars:
        __role: rolling
        __wanted: >-
          {{ nvidia_driver_version is defined or nvidia_toolkit_version is defined
             or 'absent' in query('gpufleet.core.setting', 'nvidia_driver_state', 'nvidia_toolkit_state') }}

# Each batch starts by looking for failed hosts. any_errors_fatal would also strand the failed host's healthy
# neighbours, drained and half changed, and ansible-core 2.16 does not always honour it.
- name: Roll the disruptive changes
  hosts: "{{ __unfinished + __waiting }}"
  serial: "{{ [1] * __unfinished | length + (hostvars[__waiting[0]].__rolling_host.batches if __waiting else [1]) }}"
  gather_facts: false
  tags: [hosts]
  vars:
    # In the inventory's order, which group_by does not keep.
    __unfinished: "{{ groups.all | select('in', groups._gpufleet_unfinished | default([])) | list }}"
    __waiting: "{{ groups.all | select('in', groups._gpufleet_waiting | default([])) | list }}"
  tasks:
    - name: Change the batch
      ansible.builtin.import_tasks: tasks/role.yml
      vars:
        __role: rolling
        __entry: batch
