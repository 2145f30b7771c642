---
galaxy_info:
  author: The gpufleet.core developers
  description: Node pools and their reservations on a GKE cluster.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
