---
galaxy_info:
  author: The gpufleet.core developers
  description: Reports what the fleet costs and what is wrong with it, and changes nothing.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
