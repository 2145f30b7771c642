---
- name: Validate the hosts
  hosts: "{{ groups.gpu_hosts | default([]) | reject('in', groups._gpufleet_no_vm | default([])) | list }}"
  gather_facts: false
  tags: [validate]
  tasks:
    # A host that this run pinned was validated then.
    - name: Validate the host
      ansible.builtin.import_tasks: tasks/role.yml
      vars:
        __role: validate_host
        __wanted: "{{ __rolling_turn.queued is undefined and lookup('gpufleet.core.setting', 'nvidia_driver_state') != 'absent' }}"

- name: Validate the clusters
  hosts: >-
    {{ groups.eks_clusters | default([]) + groups.aks_clusters | default([]) + groups.cmk_clusters | default([])
       + groups.gpu_clusters | default([]) }}
  gather_facts: false
  tags: [validate]
  tasks:
    - name: Test the cluster's GPUs
      ansible.builtin.import_tasks: tasks/role.yml
      vars:
        __role: validate_cluster
        __wanted: "{{ __cluster_needs_test | default(true) | bool }}"

- name: Report
  hosts: all
  gather_facts: false
  tags: [validate]
  tasks:
    - name: Validated GPUs  # noqa: run-once[task] one table for the fleet
      gpufleet.core.gpu_report:
      run_once: true
