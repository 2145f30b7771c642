---
- name: Converge the node pools
  gpufleet.core._role:
    step: gke
  register: __gke_result

- name: Note the pools that changed
  ansible.builtin.set_fact:
    gke_changed_pools: "{{ __gke_result.changed_pools }}"
