---
- name: Cluster | Read from the controller
  ignore_errors: true  # noqa: ignore-errors the report shows each failure as unknown
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  block:
    - name: Cluster | List Karpenter's pools
      gpufleet.core.karpenter_node_pool_info:
        cluster: "{{ __audit_connection.eks_cluster }}"
      module_defaults:
        gpufleet.core.karpenter_node_pool_info: "{{ lookup('gpufleet.core.cluster', 'pool_connection') }}"
      register: __audit_karpenter
      when: __audit_provider == 'eks'

    - name: Cluster | List the Region's reservations
      gpufleet.core.ec2_capacity_reservation_info:
      module_defaults:
        gpufleet.core.ec2_capacity_reservation_info: "{{ __audit_aws_connection }}"
      register: __audit_reservations
      when: __audit_provider == 'eks'

    - name: Cluster | Look up their prices
      gpufleet.core.ec2_price_info:
        instance_types: >-
          {{ (__audit_karpenter.pools | default([]) | map(attribute='node_claims') | flatten
              + __audit_reservations.reservations | default([])) | map(attribute='instance_type') | select | unique | list }}
      module_defaults:
        gpufleet.core.ec2_price_info: "{{ __audit_aws_connection }}"
      register: __audit_prices
      when: __audit_provider == 'eks'

    - name: Cluster | List Azure's pools
      gpufleet.core.aks_node_pools_info:
        cluster_name: "{{ __audit_connection.aks_cluster }}"
        resource_group: "{{ __audit_connection.resource_group }}"
      module_defaults:
        gpufleet.core.aks_node_pools_info: "{{ lookup('gpufleet.core.cluster', 'azure_connection') }}"
      register: __audit_aks
      when: __audit_provider == 'aks'

    - name: Cluster | List OSMO's pools
      gpufleet.core.osmo_pools_info:
        url: "{{ osmo_url | default(omit, true) }}"
        token: "{{ osmo_token | default(omit, true) }}"
        dev_user: "{{ osmo_dev_user | default(omit, true) }}"
        backend: "{{ osmo_backend | default('default', true) }}"
      register: __audit_osmo
      when: __audit_provider == 'aks' and lookup('gpufleet.core.cluster', 'osmo') | length > 0

    - name: Cluster | List Crusoe's pools
      gpufleet.core.crusoe_node_pool_info:
        cluster: "{{ __audit_connection.cmk_cluster }}"
      module_defaults:
        gpufleet.core.crusoe_node_pool_info: "{{ lookup('gpufleet.core.cluster', 'crusoe_connection') }}"
      register: __audit_cmk
      when: __audit_provider == 'cmk'

    - name: Cluster | List the GPU nodes
      gpufleet.core.k8s_gpu_node_info:
        label_selector: "{{ gpu_taint_label_selector | default(gpufleet_gpu_selector) | default(omit) }}"
      module_defaults:
        gpufleet.core.k8s_gpu_node_info: "{{ gpu_taint_connection | default(__audit_connection) }}"
      register: __audit_nodes
