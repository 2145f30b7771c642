---
# Every host gets through the first task before any waits, so all VMs boot together however few forks there are.
- name: Request the VM
  become: true
  gpufleet.core._role:
    step: gpu_vm.request

- name: Wait for the VM
  become: true
  gpufleet.core._role:
    step: gpu_vm.await
  register: gpu_vm_result

- name: Point the host at its VM
  ansible.builtin.import_tasks: address.yml
  vars:
    __gpu_vm_login: "{{ gpu_vm_result.login }}"
