---
# How these variables may be written, where their type cannot say.
gpu_stack_connection: not_empty
gpu_stack_chart_version: version
gpu_stack_driver_version: pin
gpu_stack_toolkit_version: pin
gpu_stack_device_plugin_version: version
gpu_stack_taint: empty_is_none
gpu_stack_label_selector: selector
gpu_stack_wait_timeout: seconds
