---
argument_specs:
  main:
    short_description: Keep the GPU Operator or the device plugin at pinned versions
    description:
      - Runs M(gpufleet.core.gpu_stack), and M(gpufleet.core.k8s_manifests) for your own manifests.
      - Registers the first one's result as C(gpu_stack_result).
    options:
      gpu_stack_connection:
        description: The module's connection options. Defaults to those of the host's cluster.
        type: dict
      gpu_stack_kind:
        description: What to install. Without it the role applies only the manifests.
        type: str
        choices: [operator, device_plugin, none]
      gpu_stack_state:
        description: Whether the stack and the manifests should exist.
        type: str
        choices: [present, absent]
        default: present
      gpu_stack_name:
        description: The release's name. Defaults to the chart's.
        type: str
      gpu_stack_namespace:
        description: The release's namespace. Defaults to the chart's name.
        type: str
      gpu_stack_chart:
        description: Another source for the chart, such as a path or an OCI address.
        type: str
      gpu_stack_chart_version:
        description: The chart's exact version. Like each version, it stays as installed unless it is set.
        type: raw
      gpu_stack_repository:
        description: A mirror of NVIDIA's chart repository.
        type: str
      gpu_stack_driver_version:
        description: The version of the operator's driver, in quotes.
        type: raw
      gpu_stack_toolkit_version:
        description: The version of the operator's container toolkit.
        type: raw
      gpu_stack_device_plugin_version:
        description: The version of the device plugin's image.
        type: raw
      gpu_stack_platform:
        description: What the GPU nodes already have.
        type: str
        choices: [auto, bare, host_driver, host, al2023, aks, bottlerocket, auto_mode, gke]
        default: auto
      gpu_stack_hosts_with_driver:
        description: Machines with a driver of their own. Defaults to the hosts that have C(nvidia_driver_version).
        type: list
        elements: str
      gpu_stack_hosts_with_toolkit:
        description: Machines with a toolkit of their own. Defaults to the hosts that have C(nvidia_toolkit_version).
        type: list
        elements: str
      gpu_stack_taint:
        description: The GPU nodes' taint. Defaults to C(gpufleet_gpu_taint), then to C(nvidia.com/gpu=present:NoSchedule).
        type: raw
      gpu_stack_label_selector:
        description: The GPU nodes. Defaults to C(gpufleet_gpu_selector), then to the nodes that show a GPU.
        type: raw
      gpu_stack_time_slicing:
        description: How many pods may share each GPU.
        type: int
      gpu_stack_mig_strategy:
        description: How MIG slices are offered to pods.
        type: str
        choices: [none, single, mixed]
      gpu_stack_mig_profile:
        description: The operator's MIG profile for the GPU nodes.
        type: str
      gpu_stack_values:
        description: More values for the chart.
        type: dict
        default: {}
      gpu_stack_manifests:
        description: Your own manifests, each a mapping, YAML text, a YAML or JSON file, or a C(.j2) template.
        type: raw
      gpu_stack_manifests_namespace:
        description: The namespace of manifests that need one and name none.
        type: str
        default: default
      gpu_stack_helm_binary:
        description: The Helm program, if it is not C(helm) on the path.
        type: path
      gpu_stack_allow_adopt:
        description: Consent to take over a release, and the manifests' objects, that something else made.
        type: bool
        default: false
      gpu_stack_when_busy:
        description: What to do when a change would disturb GPU jobs. Defaults to C(gpufleet_when_busy), then to C(fail).
        type: str
        choices: [fail, wait, evict]
      gpu_stack_wait_timeout:
        description: The deadline for each task, in seconds or like V(20m). Defaults to C(gpufleet_wait_timeout), then to 1200.
        type: raw
