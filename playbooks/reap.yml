---
- name: Terminate the VMs whose lifetime is over
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: reap
    __stage: reap
    __title: Reap
  tasks:
    - name: Run
      ansible.builtin.import_tasks: tasks/run.yml
