---
- name: Remove all that the inventory declares
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: teardown
  tasks:
    - name: Begin
      ansible.builtin.import_tasks: tasks/begin.yml

    - name: Work, and sum up whatever happens
      block:
        - name: Stage removal
          ansible.builtin.import_tasks: tasks/stage.yml
          vars:
            __stage: removal
            __title: Remove
      always:
        - name: Sum up
          ansible.builtin.import_tasks: tasks/summary.yml
