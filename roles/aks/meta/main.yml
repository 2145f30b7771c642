---
galaxy_info:
  author: The gpufleet.core developers
  description: Node pools on an AKS cluster, kept in step with NVIDIA OSMO.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
