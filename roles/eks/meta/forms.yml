---
# How these variables may be written, where their type cannot say.
eks_node_pools: entry_map
eks_capacity_blocks: entry_map
eks_wait_timeout: seconds
