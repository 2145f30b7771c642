---
# The part of validate.yml that starts no pod and buys no node, and so can be sliced.
- name: Validate the hosts
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: validate_hosts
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
