---
- name: List the VMs on Lyceum
  gpufleet.core.lyceum_vm_info:
    fleet: "{{ __gpu_vm.owner.fleet }}"
    name: "{{ omit if __gpu_vm_whole_fleet | default(false) else __gpu_vm.options.name }}"
    moved_from: "{{ __gpu_vm.options.moved_from | default(omit) }}"
    fleet_moved_from: "{{ __gpu_vm.options.fleet_moved_from | default(omit) }}"
    journal: "{{ __gpu_vm.owner.journal | default(omit) }}"
  module_defaults:
    gpufleet.core.lyceum_vm_info: "{{ gpu_vm_connection | default({}, true) }}"
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  register: __gpu_vm_listed
