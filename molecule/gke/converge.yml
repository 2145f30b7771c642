---
- name: Get the capacity
  hosts: gke_clusters
  gather_facts: false
  roles:
    - gpufleet.core.gke
