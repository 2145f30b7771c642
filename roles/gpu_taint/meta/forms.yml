---
# How these variables may be written, where their type cannot say.
gpu_taint_connection: not_empty
gpu_taint_taint: empty_is_none
gpu_taint_label_selector: selector
gpu_taint_wait_timeout: seconds
