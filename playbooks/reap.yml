---
- name: Terminate the VMs whose lifetime is over
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: reap
  tasks:
    - name: Begin
      ansible.builtin.import_tasks: tasks/begin.yml

    - name: Work, and sum up whatever happens
      block:
        - name: Stage reap
          ansible.builtin.import_tasks: tasks/stage.yml
          vars:
            __stage: reap
            __title: Reap
      always:
        - name: Sum up
          ansible.builtin.import_tasks: tasks/summary.yml
