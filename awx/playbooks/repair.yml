---
- name: Repair faulty GPUs
  ansible.builtin.import_playbook: gpufleet.core.repair
