---
osmo_cluster_name: "{{ aks_cluster_name | default(inventory_hostname) }}"
osmo_fleet: "{{ aks_fleet | default(gpufleet_name) | default('') }}"
osmo_state: "{{ aks_state | default('present') }}"
# A node pool outlives its line in aks_node_pools, and so must its OSMO pool.
osmo_purge: "{{ aks_purge | default(aks_node_pools is undefined) }}"
osmo_when_busy: "{{ aks_when_busy | default(gpufleet_when_busy) | default('fail') }}"
osmo_wait: true
osmo_wait_timeout: "{{ gpufleet_wait_timeout | default(1200) }}"
osmo_allow_adopt: false
