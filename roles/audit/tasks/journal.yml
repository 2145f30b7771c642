---
- name: Journal | List the records
  gpufleet.core.journal_entry_info:
    fleet: "{{ __audit_owner.fleet }}"
    journal: "{{ __audit_owner.journal | default(omit, true) }}"
  module_defaults:
    gpufleet.core.journal_entry_info: "{{ __audit_connection if __audit_owner.in_cluster else __audit_aws_connection }}"
  loop: "{{ __audit_scope.journals[inventory_hostname] }}"
  loop_control:
    loop_var: __audit_owner
    label: "{{ __audit_owner.fleet }}"
  register: __audit_journals
  ignore_errors: true  # noqa: ignore-errors the report shows each failure as unknown
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
