---
- name: Pin the NVIDIA container toolkit, and set up the engines
  become: true
  gpufleet.core.nvidia_toolkit:
    state: "{{ lookup('gpufleet.core.setting', 'nvidia_toolkit_state') }}"
    version: "{{ nvidia_toolkit_version | default(omit) }}"
    engines: "{{ lookup('gpufleet.core.setting', 'nvidia_toolkit_engines') }}"
    set_as_default: "{{ nvidia_toolkit_set_as_default | default(omit) }}"
    cdi: "{{ lookup('gpufleet.core.setting', 'nvidia_toolkit_cdi') }}"
    repository_url: "{{ nvidia_toolkit_repository_url | default(omit, true) }}"
    key_url: "{{ nvidia_toolkit_key_url | default(omit, true) }}"
    key_fingerprint: "{{ nvidia_toolkit_key_fingerprint | default(omit, true) }}"
    next_driver_version: "{{ nvidia_driver_result.next_version | default(omit, true) }}"
    when_busy: "{{ lookup('gpufleet.core.setting', 'nvidia_toolkit_when_busy') }}"
    wait_timeout: "{{ lookup('gpufleet.core.setting', 'nvidia_toolkit_wait_timeout') }}"
  register: nvidia_toolkit_result
