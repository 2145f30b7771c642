---
- name: Converge the GPU stack and the manifests
  gpufleet.core._role:
    step: gpu_stack
  register: gpu_stack_result
