---
- name: List the fleet's VMs
  ansible.builtin.import_tasks: find.yml
  vars:
    __gpu_vm_whole_fleet: true

- name: Pick the VMs whose lifetime is over
  gpufleet.core.gpu_vm_step:
    step: expired
    vms: "{{ __gpu_vm_listed.vms }}"
  register: __gpu_vm_expired

# The host's own VM is always looked up by its name, which also finds one that has a former name.
- name: Remove them in turn
  ansible.builtin.include_tasks: reap_vm.yml
  loop: "{{ __gpu_vm_expired.candidates }}"
  loop_control:
    loop_var: __gpu_vm_doomed
