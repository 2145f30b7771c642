---
- name: Install, pin and hold the NVIDIA driver
  become: true
  gpufleet.core._role:
    step: nvidia_driver
  register: nvidia_driver_result
