---
- name: Create, pin, compare and terminate a disposable VM
  become: true
  gpufleet.core._role:
    step: gpu_vm.rebuild
