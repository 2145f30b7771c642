---
- name: Converge the node pools
  gpufleet.core._role:
    step: cmk
  register: __cmk_result

- name: Note the pools that changed
  ansible.builtin.set_fact:
    cmk_changed_pools: "{{ __cmk_result.changed_pools }}"
