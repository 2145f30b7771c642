---
- name: List the fleet's VMs
  ansible.builtin.include_tasks: "{{ __gpu_vm.provider }}_list.yml"

- name: Take the VM's address
  ansible.builtin.import_tasks: address.yml
  vars:
    __gpu_vm_candidates: "{{ __gpu_vm_listed.vms }}"
    __gpu_vm_ended: "{{ __gpu_vm.options.name in __gpu_vm_listed.ended_names }}"
