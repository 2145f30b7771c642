---
- name: Pin and validate the NVIDIA driver
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: pin_driver
  tasks:
    - name: Begin
      ansible.builtin.import_tasks: tasks/begin.yml

    - name: Work, and sum up whatever happens
      block:
        - name: Stage machines
          ansible.builtin.import_tasks: tasks/stage.yml
          vars:
            __stage: machines
            __title: Pin the hosts
      always:
        - name: Sum up
          ansible.builtin.import_tasks: tasks/summary.yml
