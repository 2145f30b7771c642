---
argument_specs:
  main:
    short_description: Change GPU hosts in batches, with a canary first
    description:
      - Pins the driver and the toolkit at once where that interrupts nothing, and otherwise a batch at a time.
      - It needs the strategy C(linear). C(gpufleet.core.pin_driver) and C(gpufleet.core.site) use it.
    options:
      rolling_batches:
        description: Each batch's size, as a count or a percentage of the queued hosts. The last one repeats.
        type: list
        elements: raw
        default: [1, 25%]
      rolling_drain:
        description: V(auto) drains a host that has a kubelet or a O(rolling_node_name).
        type: str
        choices: [auto, always, never]
        default: auto
      rolling_connection:
        description: How the controller reaches the host's cluster, as options of M(gpufleet.core.k8s_node_drain).
        type: dict
        default: {}
      rolling_node_name:
        description: The host's name in Kubernetes. Defaults to its own hostname, in lower case.
        type: str
      rolling_when_busy:
        description:
          - What a drain does about pods that would lose work.
          - Defaults to C(nvidia_driver_when_busy), then C(gpufleet_when_busy), then V(fail).
        type: str
        choices: [fail, wait, evict]
      rolling_wait_timeout:
        description: A drain's deadline in seconds or like V(20m). Defaults to C(gpufleet_wait_timeout), or 1200.
        type: raw
