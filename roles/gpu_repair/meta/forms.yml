---
# How these variables may be written, where their type cannot say.
gpu_repair_wait_timeout: seconds
