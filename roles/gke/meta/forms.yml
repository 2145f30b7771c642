---
# How these variables may be written, where their type cannot say.
gke_node_pools: entry_map
gke_gpu_taint: empty_is_none
gke_wait_timeout: seconds
