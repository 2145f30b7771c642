---
- name: Test the nodes
  gpufleet.core._role:
    step: gpu_repair.examine_cluster

- name: Repair the faulty nodes
  gpufleet.core._role:
    step: gpu_repair.cluster
