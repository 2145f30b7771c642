---
- name: Check the inventory
  ansible.builtin.import_playbook: _check.yml

- name: Start a plan, or keep to the approved one
  ansible.builtin.import_playbook: _begin.yml
  vars:
    __playbook: teardown

- name: Confirm the teardown
  hosts: >-
    {{ groups.eks_clusters | default([]) + groups.aks_clusters | default([]) + groups.cmk_clusters | default([])
       + groups.gpu_clusters | default([]) + groups.gpu_vms | default([]) }}
  gather_facts: false
  any_errors_fatal: true
  tags: [always]
  tasks:
    - name: Ask for the fleet's name
      ansible.builtin.pause:
        prompt: "This removes all that the inventory declares for {{ ansible_play_hosts | join(', ') }}. Type the fleet's name"
      register: __answer
      when: gpufleet_confirm is undefined and not ansible_check_mode

    - name: Refuse without it
      ansible.builtin.fail:
        msg: "Nothing was removed. To confirm, type the fleet's name or pass -e gpufleet_confirm={{ __fleet | quote }}."
      vars:
        __fleet: >-
          {{ query('gpufleet.core.setting', 'eks_fleet', 'aks_fleet', 'cmk_fleet', 'gpu_vm_fleet', 'gpufleet_name', 'inventory_hostname')
             | select | first }}
      when:
        - not ansible_check_mode
        - gpufleet_confirm | default(__answer.user_input) | string | trim != __fleet | string | trim

- name: Survey the fleet
  ansible.builtin.import_playbook: _survey.yml
  vars:
    __survey_step: report
  tags: [always]

- name: Remove the capacity on EKS
  hosts: "{{ groups.eks_clusters | default([]) }}"
  gather_facts: false
  tasks:
    - name: Remove the pools and their reservations
      ansible.builtin.include_role:
        name: gpufleet.core.eks
        rolespec_validate: false
      vars:
        eks_state: absent

    - name: Report
      ansible.builtin.debug:
        msg: "EC2 shows no instance and no reservation of the declared pools. A Capacity Block cannot be cancelled, and runs out."
      when: eks_node_pools | length > 0 and not ansible_check_mode

- name: Remove the capacity on AKS
  hosts: "{{ groups.aks_clusters | default([]) }}"
  gather_facts: false
  tasks:
    - name: Remove the pools
      ansible.builtin.include_role:
        name: gpufleet.core.aks
        rolespec_validate: false
      vars:
        aks_state: absent

- name: Remove the capacity on Crusoe
  hosts: "{{ groups.cmk_clusters | default([]) }}"
  gather_facts: false
  tasks:
    - name: Remove the pools
      ansible.builtin.include_role:
        name: gpufleet.core.cmk
        rolespec_validate: false
      vars:
        cmk_state: absent

- name: Remove the cluster layer
  hosts: >-
    {{ groups.eks_clusters | default([]) + groups.aks_clusters | default([]) + groups.cmk_clusters | default([])
       + groups.gpu_clusters | default([]) }}
  gather_facts: false
  tasks:
    - name: Remove the GPU stack
      ansible.builtin.include_role:
        name: gpufleet.core.gpu_stack
        rolespec_validate: false
      vars:
        gpu_stack_state: absent
      when: gpu_stack_kind is defined or gpu_stack_manifests is defined

    - name: Remove what taints the nodes
      ansible.builtin.include_role:
        name: gpufleet.core.gpu_taint
        rolespec_validate: false
      vars:
        gpu_taint_state: absent
      when: lookup('gpufleet.core.cluster', 'provider') == 'kubernetes'

# Last, because a VM that must stay would end the run if it were the only one.
- name: Remove the VMs
  hosts: "{{ groups.gpu_vms | default([]) }}"
  gather_facts: false
  tasks:
    - name: Save the results, and terminate the VM
      ansible.builtin.include_role:
        name: gpufleet.core.gpu_vm
        tasks_from: teardown
        rolespec_validate: false

- name: Sum up the plan
  ansible.builtin.import_playbook: _summary.yml
  vars:
    __playbook: teardown
