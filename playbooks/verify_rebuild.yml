---
- name: Rebuild a host on a disposable VM
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: verify_rebuild
    __stage: rebuild
    __title: Rebuild
  tasks:
    - name: Run
      ansible.builtin.import_tasks: tasks/run.yml
