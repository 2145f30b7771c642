---
- name: Keep the taint on the GPU nodes
  gpufleet.core._role:
    step: gpu_taint
  register: gpu_taint_result
