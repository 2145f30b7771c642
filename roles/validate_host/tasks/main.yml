---
- name: Read and judge the GPUs, the driver and the toolkit
  become: true
  gpufleet.core._role:
    step: validate_host
  register: validate_host_result

- name: Note the validated GPUs
  ansible.builtin.set_fact:
    validate_host_gpus: "{{ validate_host_result.validated_gpus }}"
  when: validate_host_result.validated_gpus is defined
