---
# How these variables may be written, where their type cannot say.
nvidia_toolkit_version: pin
nvidia_toolkit_wait_timeout: seconds
