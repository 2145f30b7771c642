---
aks_cluster_name: "{{ inventory_hostname }}"
aks_state: present
aks_purge: false
aks_fleet: "{{ gpufleet_name | default('') }}"
aks_allow_replace: "{{ gpufleet_allow_replace | default(false) }}"
aks_when_busy: "{{ gpufleet_when_busy | default('fail') }}"
aks_allow_adopt: false
