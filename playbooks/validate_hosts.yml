---
# The part of validate.yml that starts no pod and buys no node, and so can be sliced.
- name: Validate the hosts
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: validate_hosts
    __stage: software
    __title: Validate
  tasks:
    - name: Run
      ansible.builtin.import_tasks: tasks/run.yml
