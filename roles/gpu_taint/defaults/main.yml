---
gpu_taint_taint: "{{ gpufleet_gpu_taint | default('nvidia.com/gpu=present:NoSchedule') }}"
gpu_taint_label_selector: "{{ gpufleet_gpu_selector | default('nvidia.com/gpu.present=true') }}"
gpu_taint_state: present
gpu_taint_mechanism: auto
gpu_taint_cover_late_labels: true
gpu_taint_evict_strays: false
gpu_taint_remove_taints: false
gpu_taint_when_busy: "{{ gpufleet_when_busy | default('fail') }}"
gpu_taint_wait_timeout: "{{ gpufleet_wait_timeout | default(1200) }}"
