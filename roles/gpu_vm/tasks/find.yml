---
- name: Find the VM
  gpufleet.core._role:
    step: gpu_vm.find
  register: __gpu_vm_found

- name: Point the host at its VM
  ansible.builtin.import_tasks: address.yml
  vars:
    __gpu_vm_login: "{{ __gpu_vm_found.login }}"
