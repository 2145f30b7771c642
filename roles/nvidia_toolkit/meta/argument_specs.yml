---
argument_specs:
  main:
    short_description: Install the NVIDIA container toolkit at one exact version, and keep it there
    description: Runs M(gpufleet.core.nvidia_toolkit) as root, and registers its result as C(nvidia_toolkit_result).
    options:
      nvidia_toolkit_version:
        description: The exact version, in quotes, such as V(1.19.1). Required unless the state is V(absent).
        type: raw
      nvidia_toolkit_repository_url:
        description: A repository to use in place of NVIDIA's.
        type: str
      nvidia_toolkit_key_url:
        description: Where the host fetches the repository's signing key.
        type: str
      nvidia_toolkit_key_fingerprint:
        description: The fingerprint of that key, if it is not NVIDIA's.
        type: str
      nvidia_toolkit_when_busy:
        description: What to do if a change would interrupt GPU work. Defaults to C(gpufleet_when_busy), or V(fail).
        type: str
        choices: [fail, wait, evict]
      nvidia_toolkit_wait_timeout:
        description: The deadline in seconds or like V(20m). Defaults to C(gpufleet_wait_timeout), or 1200.
        type: raw
      nvidia_toolkit_state:
        description: Whether the toolkit should be installed.
        type: str
        choices: [present, absent]
        default: present
      nvidia_toolkit_engines:
        description: The container engines to set up for GPUs. Each must be installed already.
        type: list
        elements: str
        choices: [containerd, crio, docker, k3s, podman, rke2]
        default: []
      nvidia_toolkit_set_as_default:
        description: Whether C(nvidia) is their default runtime. Unset leaves that as it is.
        type: bool
      nvidia_toolkit_cdi:
        description: Whether to keep a CDI specification and enable CDI in the engines. podman implies it.
        type: bool
        default: false
