---
galaxy_info:
  author: The gpufleet.core developers
  description: Installs the NVIDIA container toolkit at one exact version, and keeps it there.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
