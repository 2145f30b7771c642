---
# The image that AWX runs jobs in. docs/awx.md has the commands.
version: 3

images:
  base_image:
    name: quay.io/centos/centos:stream9

dependencies:
  python_interpreter:
    package_system: python3.12
    python_path: /usr/bin/python3.12
  ansible_core:
    package_pip: ansible-core>=2.19,<2.20
  ansible_runner:
    package_pip: ansible-runner>=2.4,<3
  # The collection's meta/execution-environment.yml brings its libraries and system packages.
  galaxy:
    collections:
      - name: collection/gpufleet-core-0.2.0.tar.gz
        type: file

additional_build_files:
  - src: gpufleet-core-*.tar.gz
    dest: collection

additional_build_steps:
  append_final:
    - ARG HELM_VERSION=v3.19.0
    - >-
      RUN cd "$(mktemp -d)"
      && platform="linux-$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')"
      && archive="helm-$HELM_VERSION-$platform.tar.gz"
      && curl -fsSL -O "https://get.helm.sh/$archive" -O "https://get.helm.sh/$archive.sha256sum"
      && sha256sum --check "$archive.sha256sum"
      && tar -xzf "$archive" -C /usr/local/bin --no-same-owner --strip-components=1 "$platform/helm"
      && rm -r "$PWD"
