---
- name: Turn a Terraform state into an inventory
  hosts: localhost
  gather_facts: false
  vars:
    __playbook: import_terraform
  tasks:
    - name: Read the state, and write the inventory and the removed blocks
      gpufleet.core._playbook:
        step: import_terraform
