---
argument_specs:
  main:
    short_description: Install the NVIDIA driver at one exact version, and keep it there
    description: Runs M(gpufleet.core.nvidia_driver) as root, and registers its result as C(nvidia_driver_result).
    options:
      nvidia_driver_version:
        description: The exact version, in quotes, such as V(580.178.04). Required unless the driver is to be absent.
        type: raw
      nvidia_driver_state:
        description: V(absent) removes the driver with its services, pins and holds.
        type: str
        choices: [present, absent]
        default: present
      nvidia_driver_source:
        description: Where the packages come from. Unset, NVIDIA's repository or C(nvidia_driver_repository_url).
        type: str
        choices: [nvidia, distribution, mirror]
      nvidia_driver_kernel:
        description: The kernel release to pin, as C(uname -r) prints it. Unset, the running kernel is pinned.
        type: str
      nvidia_driver_cuda_version:
        description: The CUDA version that the driver must support, in quotes. It is checked, not installed.
        type: raw
      nvidia_driver_fabric_manager:
        description: Whether to install and run Fabric Manager. Unset, the hardware decides.
        type: bool
      nvidia_driver_persistence_daemon:
        description: Whether to install and run the persistence daemon.
        type: bool
        default: true
      nvidia_driver_module_flavour:
        description: Unset, the kernel module that the GPUs need, else the host's, else V(open).
        type: str
        choices: [open, proprietary]
      nvidia_driver_allow_uninstall:
        description: Consent to remove a driver that came from NVIDIA's C(.run) installer.
        type: bool
      nvidia_driver_allow_reboot:
        description: Consent to reboot into the new module or kernel. Defaults to C(gpufleet_allow_reboot), or false.
        type: bool
      nvidia_driver_repository_url:
        description: A repository to use in place of NVIDIA's.
        type: str
      nvidia_driver_key_url:
        description: Where the host fetches the repository's signing key.
        type: str
      nvidia_driver_key_fingerprint:
        description: The fingerprint of that key, if it is not NVIDIA's.
        type: str
      nvidia_driver_epel_url:
        description: The top directory of an EPEL mirror, for a host with Enterprise Linux that has no source of C(dkms).
        type: str
      nvidia_driver_epel_key_fingerprint:
        description: The fingerprint of that mirror's key, if it is not EPEL's.
        type: str
      nvidia_driver_package_versions:
        description: Packages of the driver to have at one revision, by name. A saved baseline sets it.
        type: dict
      nvidia_driver_when_busy:
        description: What to do if a change would interrupt GPU work. Defaults to C(gpufleet_when_busy), or V(fail).
        type: str
        choices: [fail, wait, evict]
      nvidia_driver_wait_timeout:
        description: The deadline in seconds or like V(20m). Defaults to C(gpufleet_wait_timeout), or 1200.
        type: raw
