---
# How these variables may be written, where their type cannot say.
cmk_node_pools: entry_map
cmk_gpu_taint: empty_is_none
cmk_wait_timeout: seconds
