---
galaxy_info:
  author: The gpufleet.core developers
  description: A rented GPU VM, from its creation to saving its results.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
