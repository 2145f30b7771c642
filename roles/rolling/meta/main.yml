---
galaxy_info:
  author: The gpufleet.core developers
  description: Changes GPU hosts in batches, with a canary first.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
