---
galaxy_info:
  author: The gpufleet.core developers
  description: Takes faulty GPUs out of service, and brings good ones back.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
