---
gpu_vm_state: present
gpu_vm_fleet: "{{ gpufleet_name | default('') }}"
gpu_vm_journal: "{{ gpufleet_journal | default('') }}"
gpu_vm_connection: {}
gpu_vm_results: []
gpu_vm_missing_results: fail
gpu_vm_most_rentals: 3
gpu_vm_allow_replace: "{{ gpufleet_allow_replace | default(false) }}"
gpu_vm_when_busy: "{{ gpufleet_when_busy | default('fail') }}"
gpu_vm_wait_timeout: "{{ gpufleet_wait_timeout | default(1200) }}"
