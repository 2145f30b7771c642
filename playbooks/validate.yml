---
- name: Validate every host and pool
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: validate
    __stage: software
    __title: Validate
  tasks:
    - name: Run
      ansible.builtin.import_tasks: tasks/run.yml
