---
- name: Choose the hosts
  # With no hosts Ansible would skip every play and report success, so the check then runs on localhost.
  hosts: "{{ 'all' if groups.all else undef(hint='the inventory is empty: pass one with -i') if ansible_limit is defined else 'localhost' }}"
  gather_facts: false
  any_errors_fatal: true
  tags: [always]
  tasks:
    - name: Find the GPU hosts  # noqa: run-once[task] the answer is the same on every host
      gpufleet.core.rolling_step:
        step: choose
      run_once: true
      register: __chosen

    - name: Check each host's variables
      gpufleet.core.check_inventory:
        roles: [nvidia_driver, validate_host]
      when: inventory_hostname in __chosen.hosts

    - name: Group them
      ansible.builtin.group_by:
        key: _gpufleet_chosen
      changed_when: false
      when: inventory_hostname in __chosen.hosts

- name: Start a plan, or keep to the approved one
  ansible.builtin.import_playbook: _begin.yml
  vars:
    __playbook: pin_driver

- name: Find the VMs
  ansible.builtin.import_playbook: _vms.yml
  vars:
    __hosts_group: _gpufleet_chosen

- name: Pin the hosts
  ansible.builtin.import_playbook: _hosts.yml
  vars:
    __hosts_group: _gpufleet_chosen

- name: Report
  hosts: "{{ groups._gpufleet_chosen | default([]) }}"
  gather_facts: false
  tags: [validate]
  tasks:
    - name: Validated GPUs  # noqa: run-once[task] one table for the fleet
      gpufleet.core.gpu_report:
      run_once: true

- name: Sum up the plan
  ansible.builtin.import_playbook: _summary.yml
  vars:
    __playbook: pin_driver
