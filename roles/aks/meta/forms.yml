---
# How these variables may be written, where their type cannot say.
aks_node_pools: entry_map
aks_wait_timeout: seconds
