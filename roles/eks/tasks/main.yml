---
- name: Converge the pools, their reservations and their blocks
  gpufleet.core._role:
    step: eks
  register: __eks_result

- name: Note the pools that changed
  ansible.builtin.set_fact:
    eks_changed_pools: "{{ __eks_result.changed_pools }}"
