---
- name: Empty and terminate the VMs whose lifetime is over
  become: true
  gpufleet.core._role:
    step: gpu_vm.reap
