---
# Runs __role if __wanted. Ansible ends a run once all hosts of a play have failed, so a plan sets such a host aside.
# The playbooks have checked the variables, in more spellings than Ansible's own check of a role would take.
- name: Plan, and carry on after a failure
  when: __fleet_plan.planning | default(false)
  block:
    - name: Plan the role {{ __role }}
      ansible.builtin.include_role:
        name: gpufleet.core.{{ __role }}
        tasks_from: "{{ __entry | default('main') }}"
        rolespec_validate: false
      when: "'_gpufleet_unplanned' not in group_names and __wanted | default(true) | bool"
  rescue:
    - name: Put the failure in the plan
      gpufleet.core.fleet_plan:
        step: note_failure

    - name: Set the host aside
      ansible.builtin.group_by:
        key: _gpufleet_unplanned
      changed_when: false

- name: Run the role {{ __role }}
  ansible.builtin.include_role:
    name: gpufleet.core.{{ __role }}
    tasks_from: "{{ __entry | default('main') }}"
    rolespec_validate: false
  when: not __fleet_plan.planning | default(false) and __wanted | default(true) | bool
