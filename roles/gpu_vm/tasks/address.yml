---
# The inventory's own address may be that of an earlier VM, and so another's by now. A host with no VM leads nowhere.
# The ansible_ssh_ spellings are set too, since they beat the shorter ones.
- name: Point the host at its VM
  ansible.builtin.set_fact:
    ansible_host: "{{ __gpu_vm_login.host | default('no-running-vm.invalid') }}"
    ansible_ssh_host: "{{ __gpu_vm_login.host | default('no-running-vm.invalid') }}"
    ansible_port: "{{ __gpu_vm_login.port | default(omit) }}"
    ansible_ssh_port: "{{ __gpu_vm_login.port | default(omit) }}"
    ansible_user: "{{ __gpu_vm_login.user | default(omit) }}"
    ansible_ssh_common_args: "{{ __gpu_vm_login.ssh_options | default(omit) }}"
