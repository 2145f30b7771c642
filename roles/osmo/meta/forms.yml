---
# How these variables may be written, where their type cannot say.
osmo_node_pools: not_empty
osmo_purge: not_empty
osmo_wait_timeout: seconds
