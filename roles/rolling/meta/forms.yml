---
# How these variables may be written, where their type cannot say.
rolling_wait_timeout: seconds
