---
- name: Test the GPUs
  module_defaults:
    gpufleet.core.k8s_gpu_test: "{{ validate_cluster_connection | combine(__validate_cluster_options) }}"
  vars:
    __validate_cluster_options:
      namespace: "{{ lookup('gpufleet.core.setting', 'validate_cluster_namespace') }}"
      image: "{{ validate_cluster_image | default(omit) }}"
      image_pull_policy: "{{ validate_cluster_image_pull_policy | default(omit) }}"
      runtime_class: "{{ validate_cluster_runtime_class | default(omit) }}"
      workload: "{{ validate_cluster_workload | default(omit, true) }}"
      wait_timeout: "{{ lookup('gpufleet.core.setting', 'validate_cluster_wait_timeout') }}"
    __validate_cluster_tested: "{{ query('gpufleet.core.cluster', 'pools_to_test') | first }}"
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  block:
    - name: Run nvidia-smi on each Karpenter pool
      gpufleet.core.k8s_gpu_test:
        node_pool: "{{ item }}"
        overflow: "{{ lookup('gpufleet.core.setting', 'validate_cluster_overflow') }}"
      loop: "{{ lookup('gpufleet.core.setting', 'validate_cluster_node_pools') | select('in', __validate_cluster_tested) | list }}"
      register: __validate_cluster_pools

    - name: Run nvidia-smi on each node of each AKS pool
      gpufleet.core.k8s_gpu_test:
        label_selector: "kubernetes.azure.com/agentpool={{ item }}"
        # In check mode `fail` plans a deferred test, which a pool that is about to change may well get.
        if_no_nodes: >-
          {{ 'fail' if item in query('gpufleet.core.cluster', 'aks_standing_pools') | first
                       or (ansible_check_mode and item in aks_changed_pools | default([])) else 'warn' }}
      loop: "{{ lookup('gpufleet.core.setting', 'validate_cluster_aks_pools') | select('in', __validate_cluster_tested) | list }}"
      register: __validate_cluster_aks

    - name: Run nvidia-smi on each node of each Crusoe pool
      gpufleet.core.k8s_gpu_test:
        label_selector: "crusoe.ai/nodepool.name={{ item }}"
        if_no_nodes: "{{ 'fail' if item in query('gpufleet.core.cluster', 'cmk_standing_pools') | first else 'warn' }}"
      loop: "{{ lookup('gpufleet.core.setting', 'validate_cluster_cmk_pools') | select('in', __validate_cluster_tested) | list }}"
      register: __validate_cluster_cmk

    - name: Run nvidia-smi on each selected node
      gpufleet.core.k8s_gpu_test:
        label_selector: "{{ item }}"
      loop: "{{ [validate_cluster_label_selector] | select | list }}"
      register: __validate_cluster_nodes

- name: Keep the GPUs that were seen
  ansible.builtin.set_fact:
    validate_cluster_gpus: >-
      {{ (__validate_cluster_pools.results + __validate_cluster_aks.results + __validate_cluster_cmk.results + __validate_cluster_nodes.results)
         | map(attribute='gpus') | flatten(1) }}
