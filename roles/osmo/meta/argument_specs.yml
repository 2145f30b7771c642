---
argument_specs:
  main:
    short_description: Keep NVIDIA OSMO's pools true to a map of AKS node pools
    description:
      - For node pools that something else keeps, such as Terraform. The role C(aks) keeps OSMO true by itself, from
        the same variables.
      - The inventory host is the cluster, and the tasks run on the controller.
    options:
      osmo_node_pools:
        description: The map of node pools. Defaults to C(aks_node_pools).
        type: raw
      osmo_url:
        description: The address of OSMO's service. Defaults to E(OSMO_URL).
        type: str
      osmo_token:
        description: An access token with the role C(osmo-admin). Defaults to E(OSMO_TOKEN).
        type: str
        no_log: true
      osmo_dev_user:
        description: The user's name for a service in development mode, in place of a token.
        type: str
      osmo_default_pool:
        description: The node pool that the shared pool follows. Unset, it is the first by name.
        type: str
      osmo_shared_pool:
        description: The shared pool's name, if it is not V(default).
        type: str
      osmo_backend:
        description: The cluster's backend, if it is not V(default).
        type: str
      osmo_backend_settings:
        description: Fields to merge into the backend.
        type: dict
      osmo_mode:
        description: Where to write, if not through the API. See M(gpufleet.core.osmo_pools).
        type: str
        choices: [api, configmap, values]
      osmo_namespace:
        description: The namespace of OSMO's ConfigMap.
        type: str
      osmo_config_map:
        description: That ConfigMap's name, if it is not V(osmo-service-configs).
        type: str
      osmo_values_file:
        description: The Helm values file.
        type: path
      osmo_values_root:
        description: Where the chart takes its configs, if not under V(services.configs).
        type: str
      osmo_cluster_name:
        description: The AKS cluster's name. Defaults to C(aks_cluster_name), then to the inventory host's name.
        type: str
      osmo_fleet:
        description: The fleet's name. Defaults to C(aks_fleet), then to C(gpufleet_name).
        type: str
      osmo_state:
        description: V(absent) removes the OSMO pool of every entry. Defaults to C(aks_state), then to V(present).
        type: str
        choices: [present, absent]
      osmo_allow_adopt:
        description: Let a removal take the declared pools that no fleet has marked, such as a deployment script's.
        type: bool
        default: false
      osmo_purge:
        description:
          - Remove our OSMO pools that have left the map.
          - Defaults to C(aks_purge), then to true unless C(aks_node_pools) is set.
        type: bool
      osmo_when_busy:
        description: What to do about live workflows. Defaults to C(aks_when_busy), C(gpufleet_when_busy) or V(fail).
        type: str
        choices: [fail, wait, evict]
      osmo_wait:
        description: Whether to wait until OSMO serves the last change.
        type: bool
        default: true
      osmo_wait_timeout:
        description: The deadline, in seconds or like V(20m). Defaults to C(gpufleet_wait_timeout), then to 1200.
        type: raw
