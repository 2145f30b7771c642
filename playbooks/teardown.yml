---
- name: Remove all that the inventory declares
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: teardown
    __stage: removal
    __title: Remove
  tasks:
    - name: Run
      ansible.builtin.import_tasks: tasks/run.yml
