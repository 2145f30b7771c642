---
- name: Converge the manifests
  gpufleet.core.k8s_manifests:
    # Not joined with +, which would hide a lookup's error behind one about types.
    definitions: >-
      {{ [__gpu_stack_entries | reject('in', __gpu_stack_files + __gpu_stack_templates) | list,
          query('ansible.builtin.file', *__gpu_stack_files, rstrip=false),
          query('ansible.builtin.template', *__gpu_stack_templates)] | flatten(1) }}
    fleet: "{{ gpufleet_name | default(omit, true) }}"
    fleet_moved_from: "{{ gpufleet_moved_from | default(omit, true) }}"
    allow_adopt: "{{ lookup('gpufleet.core.setting', 'gpu_stack_allow_adopt') }}"
    namespace: "{{ lookup('gpufleet.core.setting', 'gpu_stack_manifests_namespace') }}"
    state: "{{ lookup('gpufleet.core.setting', 'gpu_stack_state') }}"
    when_busy: "{{ lookup('gpufleet.core.setting', 'gpu_stack_when_busy') }}"
    wait_timeout: "{{ lookup('gpufleet.core.setting', 'gpu_stack_wait_timeout') }}"
    # Check mode has not made the chart's namespace and kinds, which the manifests may use.
    wait_for_prerequisites: "{{ ansible_check_mode and gpu_stack_result | default({}) is changed }}"
