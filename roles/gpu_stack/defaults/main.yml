---
gpu_stack_state: present
gpu_stack_platform: auto
gpu_stack_taint: "{{ gpufleet_gpu_taint | default('nvidia.com/gpu=present:NoSchedule') }}"
gpu_stack_label_selector: "{{ gpufleet_gpu_selector | default('') }}"
gpu_stack_hosts_with_driver: >-
  {{ groups.all | map('extract', hostvars) | selectattr('nvidia_driver_version', 'defined') | map(attribute='inventory_hostname') | list }}
gpu_stack_hosts_with_toolkit: >-
  {{ groups.all | map('extract', hostvars) | selectattr('nvidia_toolkit_version', 'defined') | map(attribute='inventory_hostname') | list }}
gpu_stack_values: {}
gpu_stack_manifests_namespace: default
gpu_stack_allow_adopt: false
gpu_stack_when_busy: "{{ gpufleet_when_busy | default('fail') }}"
gpu_stack_wait_timeout: "{{ gpufleet_wait_timeout | default(1200) }}"
