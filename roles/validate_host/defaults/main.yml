---
validate_host_driver_version: "{{ nvidia_driver_version | default('') }}"
validate_host_toolkit_version: >-
  {{ '' if nvidia_toolkit_state | default('') | trim | lower == 'absent' else nvidia_toolkit_version | default('') }}
validate_host_engines: >-
  {{ [] if nvidia_toolkit_state | default('') | trim | lower == 'absent' else nvidia_toolkit_engines | default([], true) }}
validate_host_ignore_health: []
validate_host_rules: []
validate_host_container_test: true
validate_host_image: public.ecr.aws/amazonlinux/amazonlinux:2023-minimal
validate_host_pull: missing
validate_host_workload_command: []
validate_host_container_timeout: 600
validate_host_baseline_ignore: []
