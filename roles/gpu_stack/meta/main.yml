---
galaxy_info:
  author: The gpufleet.core developers
  description: Keeps the GPU Operator or the device plugin at pinned versions.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
