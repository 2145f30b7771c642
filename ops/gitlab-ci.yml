---
# Give each of three pipeline schedules the variable PLAYBOOK: audit, reap or repair. The project holds the inventory
# and the collection's tarball, and its CI variables hold the credentials. Name a journal, since a job keeps no files.
gpufleet:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $PLAYBOOK =~ /^(audit|reap|repair)$/
  resource_group: gpufleet-$PLAYBOOK
  timeout: 3h
  script:
    - pip install ansible-core
    - ansible-galaxy collection install --offline gpufleet-core-*.tar.gz
    - pip install -r ~/.ansible/collections/ansible_collections/gpufleet/core/requirements.txt
    - >-
      ansible-playbook "gpufleet.core.$PLAYBOOK" -i inventory
      -e gpufleet_audit_html=audit.html -e gpufleet_audit_fail_on=critical
  artifacts:
    when: always
    paths: [audit.html, repair-reports/]
