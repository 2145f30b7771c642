---
- name: Check the inventory
  ansible.builtin.import_playbook: _check.yml

- name: Choose the model
  hosts: all
  gather_facts: false
  any_errors_fatal: true
  tags: [always]
  tasks:
    - name: Refuse anything but one VM's host  # noqa: run-once[task] the answer is the same on every host
      ansible.builtin.fail:
        msg: Nothing was created. Name one host of the group gpu_vms with --limit. The disposable VM gets its variables.
      when: ansible_play_hosts_all | intersect(groups.gpu_vms | default([])) | length != 1
      run_once: true

- name: Rebuild it on a disposable VM
  hosts: "{{ groups.gpu_vms | default([]) }}"
  gather_facts: false
  # No choice of tags may separate the creation from the clean-up.
  tags: [always]
  tasks:
    - name: Create, pin, compare and terminate
      ansible.builtin.include_role:
        name: gpufleet.core.gpu_vm
        tasks_from: rebuild
        rolespec_validate: false
