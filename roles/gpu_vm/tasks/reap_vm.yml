---
- name: Declare the VM absent
  gpufleet.core.gpu_vm_step:
    step: declare_removal
    name: "{{ __gpu_vm_doomed }}"
  register: __gpu_vm

- name: Look the VM up
  ansible.builtin.import_tasks: look_up.yml
  vars:
    __gpu_vm_before_change: true

# Other VMs' copies may have taken hours, in which this one was replaced or given more time.
- name: Check that its lifetime is still over
  gpufleet.core.gpu_vm_step:
    step: expired
    vms: "{{ __gpu_vm_listed.vms }}"
  register: __gpu_vm_still_expired

- name: Empty and terminate it
  ansible.builtin.include_tasks: converge.yml
  when: __gpu_vm_doomed in __gpu_vm_still_expired.names
