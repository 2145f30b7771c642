---
argument_specs:
  main:
    short_description: Check a host's GPUs, driver and container toolkit against what was declared
    description:
      - Fails with every difference. Whatever is declared, C(nvidia-smi) must work and every GPU must answer.
      - Sets the fact C(validate_host_gpus), with the C(name), C(memory_total_mib) and C(driver_version) of each GPU.
      - In check mode it defers on a host that has no driver yet, or whose driver or toolkit this run would change.
    options:
      validate_host_level:
        description:
          - V(report) reads what the driver says, V(load) adds the load test, and V(dcgm) adds NVIDIA's diagnostics.
          - Unset, it is V(load) in the playbooks that validate and on what a run has just changed, and otherwise V(report).
          - A level that you set fails if its test cannot run, unless the GPUs are in use.
        type: str
        choices: [report, load, dcgm]
      validate_host_duration:
        description: About how long the load test takes, in seconds or like V(2m). Defaults to 30.
        type: raw
      validate_host_hang_timeout:
        description: After how many seconds with no step a GPU has hung. Defaults to two minutes over the duration.
        type: raw
      validate_host_dcgm_run:
        description: The run of C(dcgmi diag), from 1 to 4. Defaults to 2.
        type: int
      validate_host_dcgm_version:
        description: The exact version of DCGM to install and hold for O(validate_host_level=dcgm).
        type: raw
      validate_host_gpu_count:
        description: The number of GPUs.
        type: int
      validate_host_gpu_model:
        description: Whole words that every GPU's name must have, such as V(H100).
        type: str
      validate_host_driver_version:
        description: The driver's exact version. Defaults to C(nvidia_driver_version). Empty accepts any.
        type: raw
      validate_host_toolkit_version:
        description: The toolkit's exact version. Defaults to C(nvidia_toolkit_version). Empty accepts any, or none.
        type: raw
      validate_host_gpu_memory_mib:
        description: Each GPU's memory in MiB, to within 8%.
        type: int
      validate_host_engines:
        description: The engines that must be set up for GPUs. Defaults to C(nvidia_toolkit_engines).
        type: list
        elements: str
        choices: [containerd, crio, docker, k3s, podman, rke2]
      validate_host_ignore_health:
        description: Health checks to leave out, such as V(pcie) or V(xid_94).
        type: list
        elements: str
        default: []
      validate_host_xid_actions:
        description: Your own action for some Xids and SXids, by code. It is V(none), V(reset), V(reboot) or V(replace).
        type: dict
      validate_host_rules:
        description: JMESPath expressions that must give true for the result of M(gpufleet.core.nvidia_gpu_info).
        type: list
        elements: raw
        default: []
      validate_host_container_test:
        description: Whether to run a container that must see every GPU, where an engine is set up for that.
        type: bool
        default: true
      validate_host_image:
        description: That container's image. Any with glibc will do.
        type: str
        default: public.ecr.aws/amazonlinux/amazonlinux:2023-minimal
      validate_host_pull:
        description: When to pull the images.
        type: str
        choices: [missing, always, never]
        default: missing
      validate_host_workload_image:
        description: Your own image, which runs with every GPU and must exit with 0.
        type: str
      validate_host_workload_command:
        description: Replaces that image's entry point and arguments.
        type: list
        elements: str
        default: []
      validate_host_container_timeout:
        description: Seconds for all pulls and containers together.
        type: raw
        default: 600
      validate_host_baseline:
        description: A baseline that the host must match, as a path on the controller or as its content.
        type: raw
      validate_host_baseline_ignore:
        description: Fields that may differ from it, such as V(kernel).
        type: list
        elements: str
        default: []
      validate_host_save_baseline:
        description: Where on the controller to save the baseline of a host that passes.
        type: path
