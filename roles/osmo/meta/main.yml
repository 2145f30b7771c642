---
galaxy_info:
  author: The gpufleet.core developers
  description: Pools and pod templates in NVIDIA OSMO for the node pools of an AKS cluster.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
