---
- name: Take faulty GPUs out of service, and bring good ones back
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: repair
    __stage: repair
    __title: Repair
  tasks:
    - name: Run
      ansible.builtin.import_tasks: tasks/run.yml
