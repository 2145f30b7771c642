---
- name: Install, pin and hold the NVIDIA driver
  become: true
  gpufleet.core.nvidia_driver:
    version: "{{ nvidia_driver_version | default(omit) }}"
    state: "{{ lookup('gpufleet.core.setting', 'nvidia_driver_state') }}"
    source: "{{ nvidia_driver_source | default(omit, true) }}"
    kernel: "{{ nvidia_driver_kernel | default(omit, true) }}"
    cuda_version: "{{ nvidia_driver_cuda_version | default(omit, true) }}"
    fabric_manager: "{{ nvidia_driver_fabric_manager | default(omit) }}"
    persistence_daemon: "{{ lookup('gpufleet.core.setting', 'nvidia_driver_persistence_daemon') }}"
    module_flavour: "{{ nvidia_driver_module_flavour | default(omit, true) }}"
    repository_url: "{{ nvidia_driver_repository_url | default(omit, true) }}"
    key_url: "{{ nvidia_driver_key_url | default(omit, true) }}"
    key_fingerprint: "{{ nvidia_driver_key_fingerprint | default(omit, true) }}"
    epel_url: "{{ nvidia_driver_epel_url | default(omit, true) }}"
    epel_key_fingerprint: "{{ nvidia_driver_epel_key_fingerprint | default(omit, true) }}"
    package_versions: "{{ nvidia_driver_package_versions | default(omit, true) }}"
    allow_reboot: "{{ lookup('gpufleet.core.setting', 'nvidia_driver_allow_reboot') }}"
    when_busy: "{{ lookup('gpufleet.core.setting', 'nvidia_driver_when_busy') }}"
    wait_timeout: "{{ lookup('gpufleet.core.setting', 'nvidia_driver_wait_timeout') }}"
  register: nvidia_driver_result
