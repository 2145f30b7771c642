---
- name: Check the inventory
  # With no hosts Ansible would skip every play and report success, so the check then runs on localhost.
  hosts: "{{ 'all' if groups.all else undef(hint='the inventory is empty: pass one with -i') if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  any_errors_fatal: true
  tags: [always]
  vars:
    __roles_by_group:
      eks_clusters: [eks, validate_cluster]
      aks_clusters: [aks, validate_cluster]
      cmk_clusters: [cmk, validate_cluster]
      gpu_clusters: [gpu_taint, validate_cluster]
      gpu_vms: [gpu_vm]
      gpu_hosts: [validate_host]
  tasks:
    - name: Check the groups  # noqa: run-once[task] the answer is the same on every host
      gpufleet.core.check_inventory:
        groups: "{{ __roles_by_group | list }}"
      run_once: true

    - name: Check each host's variables
      gpufleet.core.check_inventory:
        roles: "{{ group_names | intersect(__roles_by_group) | map('extract', __roles_by_group) | flatten }}"
