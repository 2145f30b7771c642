---
galaxy_info:
  author: The gpufleet.core developers
  description: Node pools and their GPU taint on a Crusoe Managed Kubernetes cluster.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
