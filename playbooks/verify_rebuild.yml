---
- name: Rebuild a host on a disposable VM
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: verify_rebuild
  tasks:
    - name: Begin
      ansible.builtin.import_tasks: tasks/begin.yml

    - name: Work, and sum up whatever happens
      block:
        - name: Stage rebuild
          ansible.builtin.import_tasks: tasks/stage.yml
          vars:
            __stage: rebuild
            __title: Rebuild
      always:
        - name: Sum up
          ansible.builtin.import_tasks: tasks/summary.yml
