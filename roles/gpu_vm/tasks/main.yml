---
- name: Find the VM
  ansible.builtin.import_tasks: find.yml
  vars:
    __gpu_vm_before_change: true

- name: Refuse a purchase that may exist under an old name
  gpufleet.core.fleet_survey:
    step: guard
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  when: not __gpu_vm_found.exists or __gpu_vm.options.moved_from is defined or __gpu_vm.options.fleet_moved_from is defined

- name: Bring it to its declared state
  ansible.builtin.import_tasks: converge.yml
