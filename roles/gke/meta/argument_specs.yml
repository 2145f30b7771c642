---
argument_specs:
  main:
    short_description: Keep a GKE cluster's node pools, and their reservations
    description:
      - The inventory host is the cluster, and the tasks run on the controller.
      - Sets the fact C(gke_changed_pools) to the names of the pools that it changed.
    options:
      gke_node_pools:
        description:
          - Maps each pool's name to its settings, as M(gpufleet.core.gke_node_pools) takes them.
          - An entry's C(moved_from) gives its former name, and keeps the pool that was made under that.
        type: dict
        required: true
      gke_location:
        description: The cluster's region, or its zone if it is zonal.
        type: str
      gke_project:
        description: The project's id. Defaults to E(GCP_PROJECT), then to the service account's.
        type: str
      gke_cluster_name:
        description: The cluster's name at Google. Defaults to the inventory host's name.
        type: str
      gke_state:
        description: V(absent) removes every declared pool, and cancels the reservations that were bought for them.
        type: str
        choices: [present, absent]
        default: present
      gke_purge:
        description: Also remove this fleet's pools in this cluster that are no longer declared.
        type: bool
        default: false
      gke_fleet:
        description: The fleet's name. Defaults to C(gpufleet_name).
        type: str
      gke_journal:
        description: The journal's directory or URL. Defaults to C(gpufleet_journal).
        type: str
      gke_gpu_taint:
        description:
          - The taint for pools with GPUs. An empty value adds none, though GKE may add its own.
          - Defaults to C(gpufleet_gpu_taint), then to V(nvidia.com/gpu=present:NoSchedule).
        type: raw
      gke_allow_adopt:
        description: Consent to take over a declared pool that gpufleet did not make.
        type: bool
        default: false
      gke_allow_replace:
        description:
          - Consent to a change that recreates a pool's nodes, and to buying a lost reservation again.
          - Defaults to C(gpufleet_allow_replace).
        type: bool
      gke_when_busy:
        description: What to do about running work. Defaults to C(gpufleet_when_busy), then to V(fail).
        type: str
        choices: [fail, wait, evict]
      gke_wait_timeout:
        description: The deadline for all pools, in seconds or like V(20m). Defaults to C(gpufleet_wait_timeout), then to 3600.
        type: raw
