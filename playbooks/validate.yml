---
- name: Check the inventory
  ansible.builtin.import_playbook: _check.yml

- name: Survey the fleet
  ansible.builtin.import_playbook: _survey.yml
  vars:
    __survey_step: names
    __survey_groups: [eks_clusters, aks_clusters, cmk_clusters]
  tags: [always]
  when: __cluster_needs_test | default(true)

- name: Find the VMs
  ansible.builtin.import_playbook: _vms.yml

- name: Validate
  ansible.builtin.import_playbook: _validate.yml

# Last, because a play whose hosts all fail ends the run.
- name: Count a missing VM as a failure
  hosts: "{{ groups._gpufleet_no_vm | default([]) }}"
  gather_facts: false
  tags: [validate]
  tasks:
    - name: Fail for a VM that should run
      ansible.builtin.fail:
        msg: The host has no running VM, so it was not validated. Run site.yml to create it.
      when: __gpu_vm.options.state == 'present' and not __gpu_vm_found.ended and not ansible_check_mode
