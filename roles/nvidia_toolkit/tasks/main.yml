---
- name: Pin the NVIDIA container toolkit, and set up the engines
  become: true
  gpufleet.core._role:
    step: nvidia_toolkit
  register: nvidia_toolkit_result
