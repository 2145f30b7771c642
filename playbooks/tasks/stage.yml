---
# Each host gets only the roles that it needs. plugins/plugin_utils/_playbook/stages.py chooses them, by the tags too.
- name: "{{ __title }}"
  ansible.builtin.include_role:
    name: gpufleet.core.{{ __role.name }}
    tasks_from: "{{ __role.entry }}"
    # The playbook has checked the variables, in more spellings than Ansible's own check of a role would take.
    rolespec_validate: false
    apply:
      tags: [always]
  loop: "{{ query('gpufleet.core._next', 'roles', __stage) }}"
  loop_control:
    loop_var: __role
    label: "{{ __role.name }}"
    # With this, only hosts that have the same list of roles run them together, so each keeps its own order.
    extended: "{{ __stage != 'machines' }}"
  tags: [always]
