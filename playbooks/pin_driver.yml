---
- name: Pin and validate the NVIDIA driver
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: pin_driver
    __stage: machines
    __title: Pin the hosts
  tasks:
    - name: Run
      ansible.builtin.import_tasks: tasks/run.yml
