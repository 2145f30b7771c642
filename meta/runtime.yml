---
requires_ansible: ">=2.16.0"

action_groups:
  aws:
    - ec2_capacity_block
    - ec2_capacity_block_info
    - ec2_capacity_probe
    - ec2_capacity_reservation
    - ec2_capacity_reservation_info
    - ec2_price_info
    - ec2_vm
    - ec2_vm_info
    - karpenter_node_pool
    - karpenter_node_pool_info
  azure:
    - aks_node_pools
    - aks_node_pools_info
  crusoe:
    - crusoe_node_pool
    - crusoe_node_pool_info
    - crusoe_vm
    - crusoe_vm_availability_info
    - crusoe_vm_info
  google:
    - gke_node_pools
    - gke_node_pools_info
  k8s:
    - _load_fence
    - _node_repair
    - _pool_repair
    - gpu_stack
    - gpu_taint
    - helm_release
    - k8s_gpu_node_info
    - k8s_gpu_test
    - k8s_manifests
    - k8s_node_drain
    - k8s_node_taints
  lambda:
    - lambda_vm
    - lambda_vm_info
  lyceum:
    - lyceum_vm
    - lyceum_vm_availability_info
    - lyceum_vm_info
  osmo:
    - osmo_pools
    - osmo_pools_info
  verda:
    - verda_vm
    - verda_vm_info

# One action plugin gives every module its live progress and prints its plan.
plugin_routing:
  modules:
    aks_node_pools: {action_plugin: gpufleet.core._run}
    aks_node_pools_info: {action_plugin: gpufleet.core._run}
    crusoe_node_pool: {action_plugin: gpufleet.core._run}
    crusoe_node_pool_info: {action_plugin: gpufleet.core._run}
    crusoe_vm: {action_plugin: gpufleet.core._run}
    crusoe_vm_availability_info: {action_plugin: gpufleet.core._run}
    crusoe_vm_info: {action_plugin: gpufleet.core._run}
    ec2_capacity_block: {action_plugin: gpufleet.core._run}
    ec2_capacity_block_info: {action_plugin: gpufleet.core._run}
    ec2_capacity_probe: {action_plugin: gpufleet.core._run}
    ec2_capacity_reservation: {action_plugin: gpufleet.core._run}
    ec2_capacity_reservation_info: {action_plugin: gpufleet.core._run}
    ec2_price_info: {action_plugin: gpufleet.core._run}
    ec2_vm: {action_plugin: gpufleet.core._run}
    ec2_vm_info: {action_plugin: gpufleet.core._run}
    gke_node_pools: {action_plugin: gpufleet.core._run}
    gke_node_pools_info: {action_plugin: gpufleet.core._run}
    gpu_offer_info: {action_plugin: gpufleet.core._run}
    gpu_stack: {action_plugin: gpufleet.core._run}
    gpu_taint: {action_plugin: gpufleet.core._run}
    helm_release: {action_plugin: gpufleet.core._run}
    journal_entry: {action_plugin: gpufleet.core._run}
    journal_entry_info: {action_plugin: gpufleet.core._run}
    k8s_gpu_node_info: {action_plugin: gpufleet.core._run}
    k8s_gpu_test: {action_plugin: gpufleet.core._run}
    k8s_manifests: {action_plugin: gpufleet.core._run}
    k8s_node_drain: {action_plugin: gpufleet.core._run}
    k8s_node_taints: {action_plugin: gpufleet.core._run}
    karpenter_node_pool: {action_plugin: gpufleet.core._run}
    karpenter_node_pool_info: {action_plugin: gpufleet.core._run}
    lambda_vm: {action_plugin: gpufleet.core._run}
    lambda_vm_info: {action_plugin: gpufleet.core._run}
    lyceum_vm: {action_plugin: gpufleet.core._run}
    lyceum_vm_availability_info: {action_plugin: gpufleet.core._run}
    lyceum_vm_info: {action_plugin: gpufleet.core._run}
    nvidia_gpu_info: {action_plugin: gpufleet.core._run}
    nvidia_load_test: {action_plugin: gpufleet.core._run}
    nvidia_pin_info: {action_plugin: gpufleet.core._run}
    nvidia_toolkit: {action_plugin: gpufleet.core._run}
    osmo_pools: {action_plugin: gpufleet.core._run}
    osmo_pools_info: {action_plugin: gpufleet.core._run}
    verda_vm: {action_plugin: gpufleet.core._run}
    verda_vm_info: {action_plugin: gpufleet.core._run}
