---
galaxy_info:
  author: The gpufleet.core developers
  description: Karpenter GPU pools and their capacity reservations on an EKS cluster.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
