---
- name: Get or find the VMs first
  ansible.builtin.include_role:
    name: gpufleet.core.{{ __rolling_vm.name }}
    tasks_from: "{{ __rolling_vm.entry }}"
    rolespec_validate: false
  loop: "{{ query('gpufleet.core._next', 'roles', 'vm') }}"
  loop_control:
    loop_var: __rolling_vm
    label: "{{ __rolling_vm.name }}"

- name: Pin the hosts
  ansible.builtin.import_tasks: main.yml
