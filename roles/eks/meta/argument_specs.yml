---
argument_specs:
  main:
    short_description: Keep an EKS cluster's Karpenter GPU pools and their reservations
    description:
      - The inventory host is the cluster, and the tasks run on the controller.
      - Sets the fact C(eks_changed_pools) to the names of the pools that it changed.
    options:
      eks_node_pools:
        description:
          - Maps each pool's name to its options, which are those of M(gpufleet.core.karpenter_node_pool).
          - An entry's C(moved_from) gives its former name, and keeps the pool that was made under that.
          - The C(nodepools) map of the EKS guide, whose keys are strategies, works as it is.
          - A pool that leaves this map stays. Give it C(state=absent) to remove it.
        type: dict
        required: true
      eks_capacity_blocks:
        description: Maps each block's name to its options, which are those of M(gpufleet.core.ec2_capacity_block).
        type: dict
        default: {}
      eks_purge:
        description: Also remove the pools and reservations that have this fleet's and this cluster's mark and are not declared.
        type: bool
        default: false
      eks_cluster_name:
        description: The cluster's name in EKS. Defaults to the inventory host's name.
        type: str
      eks_region:
        description: The cluster's Region. Defaults to E(AWS_REGION), then to the profile's.
        type: str
      eks_profile:
        description: The AWS profile for this cluster.
        type: str
      eks_state:
        description: V(absent) removes every declared pool, whatever the pool says.
        type: str
        choices: [present, absent]
        default: present
      eks_fleet:
        description: The fleet's name. Defaults to C(gpufleet_name).
        type: str
      eks_journal:
        description: The journal's directory or URL. Defaults to C(gpufleet_journal).
        type: str
      eks_when_busy:
        description: What to do about running work. Defaults to C(gpufleet_when_busy), then to V(fail).
        type: str
        choices: [fail, wait, evict]
      eks_allow_replace:
        description: Consent to replace nodes and ended reservations. Defaults to C(gpufleet_allow_replace).
        type: bool
      eks_wait_timeout:
        description: The deadline for each pool, in seconds or like V(20m). Defaults to C(gpufleet_wait_timeout), then to 1200.
        type: raw
