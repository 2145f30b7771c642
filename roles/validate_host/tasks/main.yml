---
- name: Read and test the GPUs, the driver and the toolkit
  become: true
  gpufleet.core.nvidia_gpu_info:
    expect:
      gpu_count: "{{ validate_host_gpu_count | default(omit) }}"
      gpu_model: "{{ validate_host_gpu_model | default(omit) }}"
      gpu_memory_mib: "{{ validate_host_gpu_memory_mib | default(omit) }}"
      engines: "{{ lookup('gpufleet.core.setting', 'validate_host_engines') }}"
      driver_version: "{{ validate_host_driver_version }}"
      toolkit_version: "{{ validate_host_toolkit_version }}"
    ignore_health: "{{ lookup('gpufleet.core.setting', 'validate_host_ignore_health') }}"
    container_test: "{{ __validate_host_container if lookup('gpufleet.core.setting', 'validate_host_container_test') else omit }}"
  vars:
    __validate_host_container:
      image: "{{ lookup('gpufleet.core.setting', 'validate_host_image') }}"
      pull: "{{ lookup('gpufleet.core.setting', 'validate_host_pull') }}"
      workload_image: "{{ validate_host_workload_image | default('') }}"
      workload_command: "{{ lookup('gpufleet.core.setting', 'validate_host_workload_command') }}"
      timeout: "{{ lookup('gpufleet.core.setting', 'validate_host_container_timeout') }}"
  register: validate_host_result

- name: Judge the host
  vars:
    __validate_host_deferred: >-
      {{ ansible_check_mode and (not validate_host_result.driver_installed
         or nvidia_driver_result | default({}) is changed or nvidia_toolkit_result | default({}) is changed) }}
  block:
    - name: Defer until the host is set up
      ansible.builtin.debug:
        msg: "would validate the GPUs once the driver and the toolkit are in place [deferred]"
      when: __validate_host_deferred | bool

    - name: Stop at a host that differs from its declaration
      gpufleet.core.nvidia_host_verdict:
        host: "{{ validate_host_result }}"
        rules: "{{ lookup('gpufleet.core.setting', 'validate_host_rules') }}"
        baseline: "{{ validate_host_baseline | default(omit, true) }}"
        baseline_ignore: "{{ lookup('gpufleet.core.setting', 'validate_host_baseline_ignore') }}"
        save_baseline: "{{ validate_host_save_baseline | default(omit, true) }}"
      when: not __validate_host_deferred | bool

    - name: Record the validated GPUs
      ansible.builtin.set_fact:
        validate_host_gpus: >-
          {{ validate_host_result.gpus | map('combine', {'driver_version': validate_host_result.driver_version})
             | list }}
      when: not __validate_host_deferred | bool
