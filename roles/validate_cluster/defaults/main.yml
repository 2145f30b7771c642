---
validate_cluster_connection: "{{ lookup('gpufleet.core.cluster', 'connection') }}"
validate_cluster_label_selector: >-
  {{ '' if lookup('gpufleet.core.cluster', 'provider') != 'kubernetes'
     else gpufleet_gpu_selector | default('nvidia.com/gpu.present=true') }}
validate_cluster_overflow: false
validate_cluster_namespace: default
validate_cluster_wait_timeout: "{{ gpufleet_wait_timeout | default(1200) }}"
