---
# __survey_step says how far it goes, and __survey_groups whose accounts it reads. All that the inventory declares counts.
- name: Compare what the fleet pays for with the inventory
  hosts: "{{ __survey_groups | default(['all']) | select('in', groups) | map('extract', groups) | flatten }}"
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Read the providers and the journal  # noqa: run-once[task] one survey for the fleet
      gpufleet.core.fleet_survey:
        step: "{{ __survey_step }}"
      vars:
        # Variables, because an inventory's own would beat the keywords.
        ansible_connection: local
        ansible_become: false
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
      run_once: true
      register: __gpufleet_survey
