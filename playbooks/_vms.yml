---
# Always, since with any tags a VM's host must either get its address or be left out of the later plays.
- name: Find the VMs
  hosts: "{{ groups.gpu_vms | default([]) | select('in', groups[__hosts_group | default('gpu_hosts')] | default([])) | list }}"
  gather_facts: false
  tags: [always]
  tasks:
    - name: Look the VM up
      ansible.builtin.import_tasks: tasks/role.yml
      vars:
        __role: gpu_vm
        __entry: find
        __wanted: "{{ __gpu_vm_found is undefined }}"

    - name: Leave out a host that has no VM to log in to
      when: "'_gpufleet_unplanned' not in group_names and __gpu_vm_found.login is falsy"
      block:
        - name: Set the host aside
          ansible.builtin.group_by:
            key: _gpufleet_no_vm
          changed_when: false

        - name: Say so
          ansible.builtin.debug:
            msg: >-
              {{ 'The rental has ended, as declared. To rent a VM again, pass -e gpufleet_allow_replace=true.'
                 if __gpu_vm_found.ended and gpu_vm_result | default({}) is not changed
                 else 'would pin and validate the host once its VM runs [deferred]' if ansible_check_mode
                 else 'The host has no running VM, and is left out. site.yml creates it, under the tag capacity.' }}
          when: __gpu_vm.options.state == 'present'
