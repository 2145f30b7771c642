---
- name: Check the inventory
  ansible.builtin.import_playbook: _check.yml

- name: Prepare the audit
  hosts: all
  gather_facts: false
  any_errors_fatal: true
  vars: &members
    audit_clusters: >-
      {{ groups.eks_clusters | default([]) + groups.aks_clusters | default([]) + groups.cmk_clusters | default([])
         + groups.gpu_clusters | default([]) }}
    audit_vms: "{{ groups.gpu_vms | default([]) }}"
    audit_hosts: "{{ groups.gpu_hosts | default([]) }}"
  tasks:
    - name: Check the settings
      ansible.builtin.import_role:
        name: gpufleet.core.audit
        tasks_from: prepare
        rolespec_validate: false

- name: Survey the fleet
  ansible.builtin.import_playbook: _survey.yml
  vars:
    __survey_step: names
    __survey_groups: [eks_clusters, aks_clusters, cmk_clusters]
  tags: [always]

- name: Read the clusters
  hosts: >-
    {{ groups.eks_clusters | default([]) + groups.aks_clusters | default([]) + groups.cmk_clusters | default([])
       + groups.gpu_clusters | default([]) }}
  gather_facts: false
  tasks:
    - name: Read the cluster
      ansible.builtin.import_role:
        name: gpufleet.core.audit
        tasks_from: cluster
        rolespec_validate: false

- name: Read the VMs
  hosts: "{{ groups.gpu_vms | default([]) }}"
  gather_facts: false
  tasks:
    - name: Read the VM
      ansible.builtin.import_role:
        name: gpufleet.core.audit
        tasks_from: vm
        rolespec_validate: false

- name: Read the hosts
  hosts: "{{ groups.gpu_hosts | default([]) }}"
  gather_facts: false
  tasks:
    - name: Read the host
      ansible.builtin.import_role:
        name: gpufleet.core.audit
        tasks_from: host
        rolespec_validate: false

- name: Report
  hosts: all
  gather_facts: false
  vars: *members
  tasks:
    - name: Read the journals
      ansible.builtin.include_role:
        name: gpufleet.core.audit
        tasks_from: journal
        rolespec_validate: false
      when: inventory_hostname in __audit_scope.journals

    - name: Judge what was read
      ansible.builtin.import_role:
        name: gpufleet.core.audit
        rolespec_validate: false
