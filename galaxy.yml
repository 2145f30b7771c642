---
namespace: gpufleet
name: core
version: 0.2.0
readme: README.md
authors:
  - The gpufleet.core developers
description: Takes a GPU fleet from an inventory to validated GPUs, without paying twice or killing a job.
license:
  - GPL-3.0-or-later
tags: [cloud, infrastructure, linux, gpu, nvidia, kubernetes, aws, azure]
dependencies: {}
repository: ""
build_ignore:
  - .*
  - "*.tar.gz"
  - Makefile
  - ansible.cfg
  - build
  - collections
  - inventories/lab
  - molecule
  - pyproject.toml
  - repair-reports
  - tests/*.py
  - tests/benchmarks
  - tests/crash
  - tests/integration
  - tests/lab
  - tests/oldest-ansible.*
  - tests/plans
  - tests/requirements.*
  - tests/slow
  - tests/unit
  - tools
