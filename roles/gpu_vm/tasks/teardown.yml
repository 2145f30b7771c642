---
- name: Declare the VM absent
  gpufleet.core.gpu_vm_step:
    step: declare_removal
  register: __gpu_vm

- name: Look the VM up
  ansible.builtin.import_tasks: look_up.yml
  vars:
    __gpu_vm_before_change: true

- name: Empty and terminate it
  ansible.builtin.import_tasks: converge.yml
