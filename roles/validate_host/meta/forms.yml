---
# How these variables may be written, where their type cannot say.
validate_host_driver_version: pin
validate_host_toolkit_version: pin
validate_host_rules: verbatim
validate_host_workload_command: command
validate_host_container_timeout: seconds
validate_host_duration: seconds
validate_host_hang_timeout: seconds
validate_host_dcgm_version: version
