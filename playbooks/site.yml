---
- name: Check the inventory
  ansible.builtin.import_playbook: _check.yml

- name: Start a plan, or keep to the approved one
  ansible.builtin.import_playbook: _begin.yml

- name: Survey the fleet
  ansible.builtin.import_playbook: _survey.yml
  vars:
    __survey_step: prepare
  tags: [capacity, cluster, validate]

- name: Get capacity on EKS
  hosts: "{{ groups.eks_clusters | default([]) }}"
  gather_facts: false
  tags: [capacity]
  tasks:
    - name: Converge the capacity
      ansible.builtin.import_tasks: tasks/role.yml
      vars:
        __role: eks

- name: Get capacity on AKS
  hosts: "{{ groups.aks_clusters | default([]) }}"
  gather_facts: false
  tags: [capacity]
  tasks:
    - name: Converge the capacity
      ansible.builtin.import_tasks: tasks/role.yml
      vars:
        __role: aks

- name: Get capacity on Crusoe
  hosts: "{{ groups.cmk_clusters | default([]) }}"
  gather_facts: false
  tags: [capacity]
  tasks:
    - name: Converge the capacity
      ansible.builtin.import_tasks: tasks/role.yml
      vars:
        __role: cmk

- name: Get the VMs
  hosts: "{{ groups.gpu_vms | default([]) }}"
  gather_facts: false
  tags: [capacity]
  tasks:
    - name: Converge the capacity
      ansible.builtin.import_tasks: tasks/role.yml
      vars:
        __role: gpu_vm

- name: Find the VMs
  ansible.builtin.import_playbook: _vms.yml

- name: Pin the hosts
  ansible.builtin.import_playbook: _hosts.yml

- name: Set up the clusters
  hosts: >-
    {{ groups.eks_clusters | default([]) + groups.aks_clusters | default([]) + groups.cmk_clusters | default([])
       + groups.gpu_clusters | default([]) }}
  gather_facts: false
  tags: [cluster]
  tasks:
    # A provider's pools bring their taints with them.
    - name: Taint the GPU nodes
      ansible.builtin.import_tasks: tasks/role.yml
      vars:
        __role: gpu_taint
        __wanted: "{{ lookup('gpufleet.core.cluster', 'provider') == 'kubernetes' }}"

    - name: Install the GPU stack
      ansible.builtin.import_tasks: tasks/role.yml
      vars:
        __role: gpu_stack
        __wanted: "{{ gpu_stack_kind is defined or gpu_stack_manifests is defined }}"

# A test takes a GPU and can launch a node, so what is converged gets none. With the tag `validate` alone, all is tested.
- name: Validate
  ansible.builtin.import_playbook: _validate.yml
  vars:
    __stack_changed: "{{ gpu_stack_result | default({}) is changed }}"
    __cluster_needs_test: >-
      {{ gpu_taint_result is undefined or gpu_taint_result is changed or __stack_changed | bool
         or lookup('gpufleet.core.cluster', 'provider') == 'cmk' }}
    __every_pool: >-
      {{ query('gpufleet.core.setting', 'validate_cluster_node_pools', 'validate_cluster_aks_pools', 'validate_cluster_cmk_pools')
         | flatten }}
    validate_cluster_only_pools: >-
      {{ __every_pool if __stack_changed | bool
         else eks_changed_pools | default(aks_changed_pools) | default(cmk_changed_pools) | default(__every_pool) }}

- name: Sum up the plan
  ansible.builtin.import_playbook: _summary.yml
