---
- name: Summary  # noqa: run-once[task] one summary for the fleet
  gpufleet.core._playbook:
    step: finish
  run_once: true
  tags: [always]
