---
# The fleet of `make demo` and `make lab`. The lab adds a second file, with the hosts' addresses and repositories.
all:
  vars:
    gpufleet_name: research
    gpufleet_prices: {h100-80gb-sxm-ib.8x: 31.2}
  children:
    eks_clusters:
      hosts:
        ml-east:
          eks_region: us-east-2
          eks_node_pools:
            gpu-inf:
              strategy: reserved-spot-ondemand
              reservation:
                instance_types: [g6e.4xlarge, g6e.2xlarge]
                instance_count: 1
    aks_clusters:
      hosts:
        robotics:
          aks_resource_group: rg-robotics
          aks_node_pools:
            gpu:
              vm_size: Standard_NV36ads_A10_v5
              subnet_address_prefixes: [10.0.7.0/24]
              priority: Spot
              eviction_policy: Delete
              should_enable_auto_scaling: true
              min_count: 1
              max_count: 4
              node_taints: ["nvidia.com/gpu:NoSchedule"]
          osmo_default_pool: gpu  # the lab sets OSMO_URL and OSMO_TOKEN
    cmk_clusters:
      hosts:
        training:
          cmk_project: research
          cmk_node_pools:
            h100:
              product_name: h100-80gb-sxm-ib.8x
              count: 2
    gke_clusters:
      hosts:
        vision:
          gke_project: acme-research
          gke_location: us-central1
          gke_node_pools:
            l4:
              machine_type: g2-standard-8
              node_count: 2
    gpu_vms:
      hosts:
        train-01:
      vars:
        gpu_vm_gpus: 2 x H100
        gpu_vm_providers: [verda, lambda, lyceum]
        gpu_vm_provider_options: {lyceum: {country: de}}
        gpu_vm_countries: [eu]
        gpu_vm_max_hourly_cost: 7
        gpu_vm_expires_after: 3 days
        gpu_vm_results: [/home/lyceum]
    gpu_hosts:
      children:
        gpu_vms:
      hosts:
        gpu01:
        gpu02:
      vars:
        nvidia_driver_version: "580.178.04"
        nvidia_toolkit_version: "1.19.1"
