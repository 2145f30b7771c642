---
- name: List what the providers offer, cheapest first
  hosts: localhost
  gather_facts: false
  vars:
    __playbook: offers
  tasks:
    - name: Ask the providers
      gpufleet.core._playbook:
        step: offers
