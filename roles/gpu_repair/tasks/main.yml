---
# Every host is tested before any is touched, since many failures at once stop the repair.
- name: Test the hosts
  become: true
  gpufleet.core._role:
    step: gpu_repair.examine_host

- name: Repair the faulty hosts
  become: true
  gpufleet.core._role:
    step: gpu_repair.host
