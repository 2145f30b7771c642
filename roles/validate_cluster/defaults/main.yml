---
validate_cluster_overflow: false
validate_cluster_namespace: default
validate_cluster_wait_timeout: "{{ gpufleet_wait_timeout | default(1200) }}"
