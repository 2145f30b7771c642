---
- name: Work from the controller
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  module_defaults:
    gpufleet.core.gpu_stack: "{{ gpu_stack_connection }}"
    gpufleet.core.k8s_manifests: "{{ gpu_stack_connection }}"
  block:
    - name: Take the manifests before the stack
      ansible.builtin.include_tasks: manifests.yml
      when: __gpu_stack_entries | length > 0 and __gpu_stack_manifests_first | bool

    # Before the manifests on removal too, so that a refusal leaves everything in place.
    - name: Converge the GPU stack
      gpufleet.core.gpu_stack:
        fleet: "{{ gpufleet_name | default(omit, true) }}"
        fleet_moved_from: "{{ gpufleet_moved_from | default(omit, true) }}"
        kind: "{{ gpu_stack_kind | default(omit) }}"
        state: "{{ lookup('gpufleet.core.setting', 'gpu_stack_state') }}"
        name: "{{ gpu_stack_name | default(omit) }}"
        namespace: "{{ gpu_stack_namespace | default(omit) }}"
        chart: "{{ gpu_stack_chart | default(omit) }}"
        chart_version: "{{ gpu_stack_chart_version | default(omit) }}"
        repository: "{{ gpu_stack_repository | default(omit) }}"
        driver_version: "{{ gpu_stack_driver_version | default(omit) }}"
        toolkit_version: "{{ gpu_stack_toolkit_version | default(omit) }}"
        device_plugin_version: "{{ gpu_stack_device_plugin_version | default(omit) }}"
        platform: "{{ lookup('gpufleet.core.setting', 'gpu_stack_platform') }}"
        hosts_with_driver: "{{ lookup('gpufleet.core.setting', 'gpu_stack_hosts_with_driver') }}"
        hosts_with_toolkit: "{{ lookup('gpufleet.core.setting', 'gpu_stack_hosts_with_toolkit') }}"
        taint: "{{ gpu_stack_taint }}"
        label_selector: "{{ gpu_stack_label_selector | default(omit, true) }}"
        time_slicing: "{{ gpu_stack_time_slicing | default(omit) }}"
        mig_strategy: "{{ gpu_stack_mig_strategy | default(omit) }}"
        mig_profile: "{{ gpu_stack_mig_profile | default(omit) }}"
        values: "{{ lookup('gpufleet.core.setting', 'gpu_stack_values') }}"
        binary_path: "{{ gpu_stack_helm_binary | default(omit) }}"
        allow_adopt: "{{ lookup('gpufleet.core.setting', 'gpu_stack_allow_adopt') }}"
        when_busy: "{{ lookup('gpufleet.core.setting', 'gpu_stack_when_busy') }}"
        wait_timeout: "{{ lookup('gpufleet.core.setting', 'gpu_stack_wait_timeout') }}"
      # With neither variable, the module says that it needs a kind.
      when: gpu_stack_kind is defined or gpu_stack_manifests is not defined
      register: gpu_stack_result

    - name: Take the manifests after the stack
      ansible.builtin.include_tasks: manifests.yml
      when: __gpu_stack_entries | length > 0 and not __gpu_stack_manifests_first | bool
