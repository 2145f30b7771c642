---
# How these variables may be written, where their type cannot say.
validate_cluster_connection: not_empty
validate_cluster_label_selector: selector
validate_cluster_wait_timeout: seconds
validate_cluster_duration: seconds
validate_cluster_hang_timeout: seconds
