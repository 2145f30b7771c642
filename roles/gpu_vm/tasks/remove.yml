---
- name: Save the results, and terminate the VM
  become: true
  gpufleet.core._role:
    step: gpu_vm.request

- name: Wait for the VM to go
  become: true
  gpufleet.core._role:
    step: gpu_vm.await
  register: gpu_vm_result
