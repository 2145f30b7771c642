---
- name: Host | Read it, if it has an address
  become: true
  when: __gpu_vm_found is undefined or __gpu_vm_found.login is truthy
  ignore_errors: true  # noqa: ignore-errors the report shows each failure as unknown
  ignore_unreachable: true
  block:
    - name: Host | Read the pins
      gpufleet.core.nvidia_pin_info:
        driver:
          version: "{{ '' if lookup('gpufleet.core.setting', 'nvidia_driver_state') == 'absent' else nvidia_driver_version | default('') }}"
          source: "{{ nvidia_driver_source | default('') }}"
          kernel: "{{ nvidia_driver_kernel | default('') }}"
          module_flavour: "{{ nvidia_driver_module_flavour | default('') }}"
          package_versions: "{{ nvidia_driver_package_versions | default({}, true) }}"
          repository_url: "{{ nvidia_driver_repository_url | default('') }}"
          key_url: "{{ nvidia_driver_key_url | default('') }}"
          key_fingerprint: "{{ nvidia_driver_key_fingerprint | default('') }}"
        toolkit:
          version: "{{ '' if lookup('gpufleet.core.setting', 'nvidia_toolkit_state') == 'absent' else nvidia_toolkit_version | default('') }}"
          repository_url: "{{ nvidia_toolkit_repository_url | default('') }}"
          key_url: "{{ nvidia_toolkit_key_url | default('') }}"
          key_fingerprint: "{{ nvidia_toolkit_key_fingerprint | default('') }}"
      register: __audit_pins

    - name: Host | Read the GPUs
      gpufleet.core.nvidia_gpu_info:
        expect:
          gpu_count: "{{ validate_host_gpu_count | default(omit) }}"
          gpu_model: "{{ validate_host_gpu_model | default('') }}"
        ignore_health: "{{ validate_host_ignore_health | default([]) }}"
        find_sources: false
      register: __audit_gpus
      when: __audit_pins is reachable and lookup('gpufleet.core.setting', 'nvidia_driver_state') != 'absent'
