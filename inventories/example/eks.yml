---
# An EKS cluster that runs Karpenter or Auto Mode. See docs/eks.md. Credentials come from AWS_ variables or a profile.
eks_clusters:
  hosts:
    ml-east:  # the cluster's name in EKS
      eks_region: us-east-2
      eks_node_pools:
        gpu-inf:
          strategy: reserved-spot-ondemand  # Spot and On-Demand once the reservation is full
          reservation:  # bills from the first run, used or not
            instance_types: [g6e.4xlarge, g6e.2xlarge]  # in order of preference
            instance_count: 1
  vars:
    gpufleet_name: research  # marks everything that this fleet owns
