---
argument_specs:
  main:
    short_description: Keep an AKS cluster's node pools, and their pools in NVIDIA OSMO
    description:
      - The inventory host is the cluster, and the tasks run on the controller.
      - If the host sets any of the role C(osmo)'s settings, such as C(osmo_url), this role keeps OSMO in step as well.
      - Sets the fact C(aks_changed_pools) to the names of the pools that it made or changed.
    options:
      aks_node_pools:
        description:
          - Maps each pool's name to its settings, as M(gpufleet.core.aks_node_pools) takes them.
          - An entry's C(moved_from) gives its former name, and keeps the pool that was made under that.
          - A pool that leaves this map stays, unless O(aks_purge) is set. Give it C(state=absent) to remove it.
        type: dict
        required: true
      aks_resource_group:
        description: The cluster's resource group.
        type: str
        required: true
      aks_cluster_name:
        description: The cluster's name in Azure. Defaults to the inventory host's name.
        type: str
      aks_subscription_id:
        description: The subscription. Defaults to E(AZURE_SUBSCRIPTION_ID), then to the Azure CLI's.
        type: str
      aks_network_security_group_id:
        description: The NSG of the pools' subnets. A new subnet defaults to that of the system pool's.
        type: str
      aks_nat_gateway_id:
        description: The NAT gateway of the pools' subnets. A new subnet defaults to that of the system pool's.
        type: str
      aks_state:
        description: V(absent) removes every declared pool, whatever the pool says.
        type: str
        choices: [present, absent]
        default: present
      aks_allow_adopt:
        description: Give declared pools that no fleet has marked this fleet's mark. Without it, none is removed.
        type: bool
        default: false
      aks_purge:
        description: Also remove this fleet's pools in this cluster that are no longer declared.
        type: bool
        default: false
      aks_fleet:
        description: The fleet's name. Defaults to C(gpufleet_name).
        type: str
      aks_allow_replace:
        description:
          - Consent to make a pool again under its name, with a gap, or to retire one whose successor has fewer GPUs.
          - Defaults to C(gpufleet_allow_replace), then to V(false).
        type: bool
      aks_when_busy:
        description: What to do about running work. Defaults to C(gpufleet_when_busy), then to V(fail).
        type: str
        choices: [fail, wait, evict]
      aks_wait_timeout:
        description: One deadline for all the pools, in seconds or like V(20m). Defaults to C(gpufleet_wait_timeout), then to the module's.
        type: raw
