---
- name: Pick the host's VM
  gpufleet.core.gpu_vm_step:
    step: locate
    vms: "{{ __gpu_vm_candidates }}"
    before_change: "{{ __gpu_vm_before_change | default(false) }}"
    ended: "{{ __gpu_vm_ended | default(false) }}"
  register: __gpu_vm_found

# Over the inventory's own address, which may be that of an earlier VM. The older spellings would beat the newer.
- name: Point the host at it
  ansible.builtin.set_fact:
    ansible_host: "{{ __gpu_vm_found.login.host }}"
    ansible_ssh_host: "{{ __gpu_vm_found.login.host }}"
    ansible_port: "{{ __gpu_vm_found.login.port }}"
    ansible_ssh_port: "{{ __gpu_vm_found.login.port }}"
    ansible_user: "{{ __gpu_vm_found.login.user }}"
    ansible_ssh_common_args: "{{ __gpu_vm_found.login.ssh_options }}"
  when: __gpu_vm_found.login is truthy

# A later play of the user's must not reach whoever has the old address now.
- name: Point a host without one nowhere
  ansible.builtin.set_fact:
    ansible_host: no-running-vm.invalid
    ansible_ssh_host: no-running-vm.invalid
  when: __gpu_vm_found.login is falsy
