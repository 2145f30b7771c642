---
- name: Report what the fleet costs, and what is wrong with it
  hosts: "{{ query('gpufleet.core._next', 'hosts') }}"
  gather_facts: false
  strategy: linear
  vars:
    __playbook: audit
    audit_clusters: "{{ query('gpufleet.core._next', 'clusters') }}"
    audit_vms: "{{ groups.gpu_vms | default([]) }}"
    audit_hosts: "{{ groups.gpu_hosts | default([]) }}"
  tasks:
    - name: Begin
      ansible.builtin.import_tasks: tasks/begin.yml

    - name: Audit
      ansible.builtin.import_role:
        name: gpufleet.core.audit
        rolespec_validate: false
