---
argument_specs:
  main:
    short_description: Keep a Crusoe Managed Kubernetes cluster's node pools, and their GPU taint
    description:
      - The inventory host is the cluster, and the tasks run on the controller.
      - Sets the fact C(cmk_changed_pools) to the names of the pools that it changed.
    options:
      cmk_node_pools:
        description:
          - Maps each pool's name to its options, which are those of M(gpufleet.core.crusoe_node_pool).
          - An entry's C(moved_from) gives its former name, and keeps the pool that was made under that.
          - A pool that leaves this map stays, unless O(cmk_purge) is set. Give it C(state=absent) to remove it.
        type: dict
        required: true
      cmk_cluster_name:
        description: The cluster's name at Crusoe. Defaults to the inventory host's name.
        type: str
      cmk_project:
        description: The project's name or id. Defaults to E(CRUSOE_DEFAULT_PROJECT), then to the profile's.
        type: str
      cmk_profile:
        description: The profile in Crusoe's config file.
        type: str
      cmk_state:
        description: V(absent) removes every declared pool, whatever the pool says, and what tainted their nodes.
        type: str
        choices: [present, absent]
        default: present
      cmk_purge:
        description: Also remove this fleet's pools in this cluster that are no longer declared.
        type: bool
        default: false
      cmk_fleet:
        description: The fleet's name. Defaults to C(gpufleet_name).
        type: str
      cmk_journal:
        description: The journal's directory or URL. Defaults to C(gpufleet_journal).
        type: str
      cmk_gpu_taint:
        description:
          - The taint for pools with NVIDIA GPUs. An empty value adds none.
          - Defaults to C(gpufleet_gpu_taint), then to V(nvidia.com/gpu=present:NoSchedule).
        type: raw
      cmk_when_busy:
        description: What to do about running work. Defaults to C(gpufleet_when_busy), then to V(fail).
        type: str
        choices: [fail, wait, evict]
      cmk_wait_timeout:
        description: The deadline for each pool, in seconds or like V(20m). Defaults to C(gpufleet_wait_timeout), then to 1200.
        type: raw
