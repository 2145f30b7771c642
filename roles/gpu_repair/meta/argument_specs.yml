---
argument_specs:
  main:
    short_description: Take faulty GPUs out of service, and bring good ones back
    description:
      - Tests hosts, and resets, reboots or replaces the faulty ones. The playbook C(gpufleet.core.repair) runs it.
      - Its task file C(cluster) does the same for a cluster's nodes.
      - The tests take the variables of the roles C(validate_host) and C(validate_cluster).
    options:
      gpu_repair_max_out:
        description: How many of a pool's nodes, or of the hosts, may be out at once. It is a count or a percentage.
        type: str
        default: 20%
      gpu_repair_report_dir:
        description: Where on the controller to save the reports for the provider's support.
        type: path
        default: repair-reports
      gpu_repair_slurm_node:
        description: The host's name in Slurm, for load tests too. Defaults to its short hostname, if it runs C(slurmd).
        type: str
      gpu_repair_allow_reboot:
        description: Whether a host may reboot. Defaults to C(gpufleet_allow_reboot).
        type: bool
      gpu_repair_allow_replace:
        description:
          - Whether a VM or a pool's node may be replaced. Defaults to C(gpufleet_allow_replace).
          - For a VM, C(gpu_vm_allow_replace) and C(gpu_vm_when_busy) come first if you have set them.
        type: bool
      gpu_repair_when_busy:
        description: What to do about work on a faulty machine. Defaults to C(gpufleet_when_busy), then V(fail).
        type: str
        choices: [fail, wait, evict]
      gpu_repair_wait_timeout:
        description: Each step's deadline in seconds or like V(20m). Defaults to C(gpufleet_wait_timeout), or 1200.
        type: raw
