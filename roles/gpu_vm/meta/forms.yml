---
# How these variables may be written, where their type cannot say.
gpu_vm_settle_timeout: seconds
gpu_vm_wait_timeout: seconds
