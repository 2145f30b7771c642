---
- name: Pin the driver
  ansible.builtin.include_role:
    name: gpufleet.core.nvidia_driver
    rolespec_validate: false
  when: __rolling_has_driver | bool

- name: Pin the container toolkit
  ansible.builtin.include_role:
    name: gpufleet.core.nvidia_toolkit
    rolespec_validate: false
  when: __rolling_has_toolkit | bool
