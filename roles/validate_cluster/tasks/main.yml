---
- name: Test the GPUs
  gpufleet.core._role:
    step: validate_cluster
  register: __validate_cluster_result

- name: Note the GPUs that were seen
  ansible.builtin.set_fact:
    validate_cluster_gpus: "{{ __validate_cluster_result.gpus }}"
