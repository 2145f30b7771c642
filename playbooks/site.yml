---
# The tags are capacity, hosts, cluster and validate.
- name: Take the fleet from its inventory to validated GPUs
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: site
  tasks:
    - name: Begin
      ansible.builtin.import_tasks: tasks/begin.yml

    - name: Work, and sum up whatever happens
      block:
        - name: Stage machines
          ansible.builtin.import_tasks: tasks/stage.yml
          vars:
            __stage: machines
            __title: Get the machines ready

        - name: Stage software
          ansible.builtin.import_tasks: tasks/stage.yml
          vars:
            __stage: software
            __title: Set up and validate what still needs it
      always:
        - name: Sum up
          ansible.builtin.import_tasks: tasks/summary.yml
