---
galaxy_info:
  author: The gpufleet.core developers
  description: Checks a host's GPUs, driver and container toolkit against what was declared.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
