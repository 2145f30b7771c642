---
argument_specs:
  main:
    short_description: Prove that a cluster's pods get working GPUs
    description:
      - Runs M(gpufleet.core.k8s_gpu_test) on each node of the pools, and on each selected node.
      - It launches a node for a Karpenter pool that has none.
      - Sets the fact C(validate_cluster_gpus) to the GPUs that were seen.
    options:
      validate_cluster_connection:
        description: The module's connection options. Defaults to those of the host's cluster.
        type: dict
      validate_cluster_node_pools:
        description: The Karpenter pools to test. Defaults to those that the host declares.
        type: list
        elements: str
      validate_cluster_aks_pools:
        description: The AKS pools whose nodes to test. Defaults to the GPU pools that the host declares.
        type: list
        elements: str
      validate_cluster_cmk_pools:
        description: The Crusoe pools whose nodes to test. Defaults to the NVIDIA pools that the host declares.
        type: list
        elements: str
      validate_cluster_only_pools:
        description: Leave out the pools that this does not list.
        type: list
        elements: str
      validate_cluster_label_selector:
        description:
          - Every node that matches is tested. An empty selector tests none.
          - On a host that declares no pools it defaults to C(gpufleet_gpu_selector), then to V(nvidia.com/gpu.present=true).
        type: raw
      validate_cluster_level:
        description:
          - V(report) reads what the driver says, V(load) adds the load test, and V(dcgm) adds NVIDIA's diagnostics.
          - Unset, it is V(load) in the playbooks that validate and on what a run has just changed, and otherwise V(report).
          - A level that you set fails if its test cannot run, unless the GPUs are in use.
        type: str
        choices: [report, load, dcgm]
      validate_cluster_duration:
        description: About how long the load test takes, in seconds or like V(2m). Defaults to 30.
        type: raw
      validate_cluster_hang_timeout:
        description: After how many seconds with no step a GPU has hung. Defaults to two minutes over the duration.
        type: raw
      validate_cluster_dcgm_run:
        description: The run of C(dcgmi diag), from 1 to 4. Defaults to 2.
        type: int
      validate_cluster_dcgm_image:
        description: The image of DCGM, with its tag, which O(validate_cluster_level=dcgm) needs.
        type: str
      validate_cluster_load_image:
        description: The load test's image, with Python 3.9 or later. Defaults to O(validate_cluster_image) if that is set.
        type: str
      validate_cluster_workload:
        description: Your own container to run as well, with C(image), C(command), C(args) and C(resources).
        type: dict
      validate_cluster_ignore_health:
        description: Health checks to leave out, such as V(pcie).
        type: list
        elements: str
      validate_cluster_overflow:
        description: Prove that each pool fills its reservation first. It launches a node for each free slot, and one more.
        type: bool
        default: false
      validate_cluster_namespace:
        description: Where the test pods run.
        type: str
        default: default
      validate_cluster_image:
        description: The test pod's image. Any with glibc will do.
        type: str
      validate_cluster_image_pull_policy:
        description: When a node pulls that image.
        type: str
        choices: [Always, IfNotPresent, Never]
      validate_cluster_runtime_class:
        description: The RuntimeClass, where NVIDIA's runtime is not the nodes' default.
        type: str
      validate_cluster_wait_timeout:
        description: The deadline for each test, in seconds or like V(20m). Defaults to C(gpufleet_wait_timeout), then to 1200.
        type: raw
