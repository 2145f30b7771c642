---
# A Capacity Block of B200s as a static pool, with EFA and a Lustre client for FSx.
eks_clusters:
  hosts:
    ml-east:
      gpufleet_name: research
      eks_region: us-east-2
      eks_capacity_blocks:
        march:
          instance_type: p6-b200.48xlarge
          duration_hours: 168
          availability_zones: [us-east-2a]  # where the file system is
          max_upfront_fee: 1  # USD. This buys nothing: raise it once you mean to, since a purchase cannot be undone
      eks_node_pools:
        gpu-static-fsx:
          strategy: static
          protected: true
          reservation:
            capacity_block: march
          class_overrides:
            networkInterfaces:  # Karpenter 1.11 or later
              - {networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}
              - {networkCardIndex: 0, deviceIndex: 1, interfaceType: efa-only}
              - {networkCardIndex: 1, deviceIndex: 0, interfaceType: efa-only}
              - {networkCardIndex: 2, deviceIndex: 0, interfaceType: efa-only}
              - {networkCardIndex: 3, deviceIndex: 0, interfaceType: efa-only}
              - {networkCardIndex: 4, deviceIndex: 0, interfaceType: efa-only}
              - {networkCardIndex: 5, deviceIndex: 0, interfaceType: efa-only}
              - {networkCardIndex: 6, deviceIndex: 0, interfaceType: efa-only}
              - {networkCardIndex: 7, deviceIndex: 0, interfaceType: efa-only}
          extra_user_data: |
            #!/bin/bash
            set -euo pipefail
            dnf install -y lustre-client
            modprobe lustre
