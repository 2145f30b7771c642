---
- name: Converge the node pools
  gpufleet.core._role:
    step: aks
  register: __aks_result

- name: Note the pools that changed
  ansible.builtin.set_fact:
    aks_changed_pools: "{{ __aks_result.changed_pools }}"
