---
gpu_repair_max_out: 20%
gpu_repair_report_dir: repair-reports
gpu_repair_allow_reboot: "{{ gpufleet_allow_reboot | default(false) }}"
gpu_repair_allow_replace: "{{ gpufleet_allow_replace | default(false) }}"
gpu_repair_when_busy: "{{ gpufleet_when_busy | default('fail') }}"
gpu_repair_wait_timeout: "{{ gpufleet_wait_timeout | default(1200) }}"
