---
- name: Keep the taint on the GPU nodes
  gpufleet.core.gpu_taint:
    fleet: "{{ gpufleet_name | default(omit, true) }}"
    fleet_moved_from: "{{ gpufleet_moved_from | default(omit, true) }}"
    taint: "{{ gpu_taint_taint }}"
    label_selector: "{{ gpu_taint_label_selector }}"
    name: "{{ gpu_taint_name | default(omit) }}"
    state: "{{ lookup('gpufleet.core.setting', 'gpu_taint_state') }}"
    mechanism: "{{ lookup('gpufleet.core.setting', 'gpu_taint_mechanism') }}"
    cover_late_labels: "{{ lookup('gpufleet.core.setting', 'gpu_taint_cover_late_labels') }}"
    evict_strays: "{{ lookup('gpufleet.core.setting', 'gpu_taint_evict_strays') }}"
    remove_taints: "{{ lookup('gpufleet.core.setting', 'gpu_taint_remove_taints') }}"
    image: "{{ gpu_taint_image | default(omit) }}"
    image_pull_policy: "{{ gpu_taint_image_pull_policy | default(omit) }}"
    when_busy: "{{ lookup('gpufleet.core.setting', 'gpu_taint_when_busy') }}"
    wait_timeout: "{{ lookup('gpufleet.core.setting', 'gpu_taint_wait_timeout') }}"
  module_defaults:
    gpufleet.core.gpu_taint: "{{ gpu_taint_connection }}"
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  register: gpu_taint_result
