---
# Any cluster in your kubeconfig: taint its GPU nodes and install the GPU Operator. See docs/clusters.md. It needs Helm.
gpu_clusters:
  hosts:
    on-prem:  # the name of its context
      gpufleet_gpu_selector: pool=gpu  # a label that GPU nodes have when they join
      gpu_stack_kind: operator
      gpu_stack_driver_version: "580.173.02"
