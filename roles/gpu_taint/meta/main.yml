---
galaxy_info:
  author: The gpufleet.core developers
  description: Keeps a taint on every GPU node, present and future.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
