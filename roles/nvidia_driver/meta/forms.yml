---
# How these variables may be written, where their type cannot say.
nvidia_driver_version: pin
nvidia_driver_cuda_version: version
nvidia_driver_wait_timeout: seconds
