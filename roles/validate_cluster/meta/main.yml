---
galaxy_info:
  author: The gpufleet.core developers
  description: Proves that a cluster's pods get working GPUs.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
