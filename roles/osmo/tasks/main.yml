---
- name: Bring OSMO up to date
  gpufleet.core._role:
    step: osmo
