---
- name: Run the role {{ __gpu_vm_role }}
  ansible.builtin.include_role:
    name: gpufleet.core.{{ __gpu_vm_role }}
    rolespec_validate: false
  vars:
    nvidia_driver_allow_reboot: true
    validate_host_save_baseline: ""

- name: Stop at a VM that no longer answers
  ansible.builtin.fail:
    msg: "{{ lookup('ansible.builtin.vars', __gpu_vm_role ~ '_result').msg }}"
  when: lookup('ansible.builtin.vars', __gpu_vm_role ~ '_result') is unreachable
