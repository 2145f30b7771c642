---
# A Capacity Block of B200s as a static pool, with EFA and an FSx for Lustre file system.
eks_clusters:
  hosts:
    ml-east:
      gpufleet_name: research
      eks_region: us-east-2
      eks_capacity_blocks:
        march:
          instance_type: p6-b200.48xlarge
          duration_hours: 168
          max_upfront_fee: 1  # USD. This buys nothing: raise it once you mean to, since a purchase cannot be undone
      eks_node_pools:
        gpu-static-fsx:
          strategy: static
          protected: true
          reservation:
            capacity_block: march
          efa: true  # Karpenter 1.11 or later
          fsx:
            file_system_id: fs-0123456789abcdef0  # pods mount the claim default/fsx
