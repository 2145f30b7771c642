---
- name: Check the inventory, and read the fleet  # noqa: run-once[task] one answer for the fleet
  gpufleet.core._playbook:
    step: begin
  run_once: true
  tags: [always]
