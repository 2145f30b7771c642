---
- name: Check the audit's settings  # noqa: run-once[task] one answer for the fleet
  gpufleet.core._role:
    step: audit.prepare
  run_once: true

- name: Read what each host has
  become: true
  gpufleet.core._role:
    step: audit.read

- name: Report  # noqa: run-once[task] one report for the fleet
  gpufleet.core._role:
    step: audit.report
  run_once: true
  register: __audit_outcome

- name: Fail on the findings  # noqa: run-once[task] one verdict for the fleet
  ansible.builtin.fail:
    msg: "{{ __audit_outcome.failure }}"
  run_once: true
  when: __audit_outcome.failure is truthy
