---
gke_cluster_name: "{{ inventory_hostname }}"
gke_state: present
gke_purge: false
gke_fleet: "{{ gpufleet_name | default('') }}"
gke_journal: "{{ gpufleet_journal | default('') }}"
gke_gpu_taint: "{{ gpufleet_gpu_taint | default('nvidia.com/gpu=present:NoSchedule') }}"
gke_allow_adopt: false
gke_allow_replace: "{{ gpufleet_allow_replace | default(false) }}"
gke_when_busy: "{{ gpufleet_when_busy | default('fail') }}"
gke_wait_timeout: "{{ gpufleet_wait_timeout | default(3600) }}"
