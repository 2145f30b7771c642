---
- name: VM | Check the variables
  gpufleet.core.gpu_vm_step:
    step: declare
  register: __gpu_vm

- name: VM | List each account once, from the controller
  when: __audit_scope.listers[inventory_hostname] == inventory_hostname
  ignore_errors: true  # noqa: ignore-errors the report shows each failure as unknown
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  block:
    - name: VM | List the VMs on Lyceum
      gpufleet.core.lyceum_vm_info:
        fleet: "{{ __gpu_vm.owner.fleet }}"
      module_defaults:
        gpufleet.core.lyceum_vm_info: "{{ gpu_vm_connection | default({}, true) | combine(__gpu_vm.owner) }}"
      register: __audit_lyceum
      when: __gpu_vm.provider == 'lyceum'

    - name: VM | Look up Lyceum's prices
      gpufleet.core.lyceum_vm_availability_info:
      module_defaults:
        gpufleet.core.lyceum_vm_availability_info: "{{ gpu_vm_connection | default({}, true) }}"
      register: __audit_offers
      when: __audit_lyceum.vms | default([]) | length > 0

    - name: VM | List the VMs on Crusoe
      gpufleet.core.crusoe_vm_info:
        fleet: "{{ __gpu_vm.owner.fleet }}"
      module_defaults:
        gpufleet.core.crusoe_vm_info: "{{ gpu_vm_connection | default({}, true) | combine(__gpu_vm.owner) }}"
      register: __audit_crusoe
      when: __gpu_vm.provider == 'crusoe'

# A VM that was not listed gets no address, so the inventory's own is never tried.
- name: VM | Take the address
  ansible.builtin.include_role:
    name: gpufleet.core.gpu_vm
    rolespec_validate: false
    tasks_from: address
  vars:
    __gpu_vm_candidates: >-
      {{ hostvars[__audit_scope.listers[inventory_hostname]]['__audit_' ~ __gpu_vm.provider].vms | default([])
         | selectattr('name', 'eq', __gpu_vm.options.name) | list }}
