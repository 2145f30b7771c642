---
- name: Check the inventory
  ansible.builtin.import_playbook: _check.yml

- name: Start a plan, or keep to the approved one
  ansible.builtin.import_playbook: _begin.yml
  vars:
    __playbook: reap

- name: Survey the fleet
  ansible.builtin.import_playbook: _survey.yml
  vars:
    __survey_step: report
    # Once the last VM's host is deleted, the others still lead to the journal.
    __survey_groups: "{{ ['gpu_vms' if groups.gpu_vms | default([]) else 'all'] }}"
  tags: [always]

- name: Terminate the VMs whose lifetime is over
  hosts: "{{ groups.gpu_vms | default([]) }}"
  gather_facts: false
  tasks:
    - name: Reap the host's VMs
      ansible.builtin.include_role:
        name: gpufleet.core.gpu_vm
        tasks_from: reap
        rolespec_validate: false

- name: Sum up the plan
  ansible.builtin.import_playbook: _summary.yml
  vars:
    __playbook: reap
