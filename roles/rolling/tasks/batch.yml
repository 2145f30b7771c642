---
- name: Drain, change and validate batch {{ __rolling_batch }}
  become: true
  gpufleet.core._role:
    step: rolling.change
  throttle: 0
  register: __rolling
