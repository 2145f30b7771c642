---
- name: Validate every host and pool
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: validate
  tasks:
    - name: Begin
      ansible.builtin.import_tasks: tasks/begin.yml

    - name: Work, and sum up whatever happens
      block:
        - name: Stage software
          ansible.builtin.import_tasks: tasks/stage.yml
          vars:
            __stage: software
            __title: Validate
      always:
        - name: Sum up
          ansible.builtin.import_tasks: tasks/summary.yml
