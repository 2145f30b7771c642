---
- name: Stop the roll if a host has failed  # noqa: run-once[task] one answer for the batch
  gpufleet.core.rolling_step:
    step: admit
  run_once: true

- name: See whether the node is cordoned already
  check_mode: true
  ansible.builtin.import_tasks: node.yml
  vars:
    __rolling_node_state: cordoned

# Before the drain, so that a run that is killed leaves no cordon without an owner.
- name: Record that the change has begun
  become: true
  gpufleet.core.rolling_step:
    step: begin
    node: "{{ __rolling_host.node | default(omit, true) }}"
    uncordon: "{{ __rolling_host.uncordon or not __rolling_node.nodes[0].cordoned | default(true) }}"
  register: __rolling_record

- name: Take the node out of service
  block:
    - name: Drain the node
      ansible.builtin.import_tasks: node.yml
      vars:
        __rolling_node_state: drained
  rescue:
    # A drain that fails lifts its own cordon, unless the cluster has stopped answering.
    - name: Forget a change that never began
      become: true
      gpufleet.core.rolling_step:
        step: finish
      when: not __rolling_host.unfinished and __rolling_node.cleanup_failed is undefined

    - name: Stop at a node that cannot be drained
      ansible.builtin.fail:
        msg: "{{ __rolling_node.msg | default('The drain failed.') }} This run has not changed the host."

- name: Change the host
  when: not ansible_check_mode
  block:
    - name: Run the roles
      ansible.builtin.include_tasks: change.yml
  rescue:
    - name: Note why
      ansible.builtin.set_fact:
        __rolling_failure: "{{ ansible_failed_result.msg | default('The change failed.') }}"
        # A job that began after the plan. Left on record, this host would hold up every later roll.
        __rolling_untouched: >-
          {{ not __rolling_host.unfinished and ansible_failed_result.plan | default(none) == []
             and ansible_failed_result.msg is search('Work may be running|work to finish')
             and nvidia_driver_result | default({}) is not changed }}

    - name: Put an untouched node back in service
      ansible.builtin.import_tasks: node.yml
      vars:
        __rolling_node_state: uncordoned
      when: __rolling_untouched | bool and __rolling_record.uncordon

    - name: Forget a change that was refused
      become: true
      gpufleet.core.rolling_step:
        step: finish
      when: __rolling_untouched | bool

    - name: Stop at a host that could not be changed
      ansible.builtin.fail:
        msg: "{{ __rolling_failure }}"

- name: Validate the host
  ansible.builtin.include_role:
    name: gpufleet.core.validate_host
    rolespec_validate: false
  when: not __rolling_removes_driver | bool

- name: Put the node back in service
  ansible.builtin.import_tasks: node.yml
  vars:
    __rolling_node_state: uncordoned
  when: __rolling_record.uncordon

- name: Say what check mode cannot show
  ansible.builtin.debug:
    msg: "would uncordon node {{ __rolling_host.node }} once the host is valid [deferred]"
  when: ansible_check_mode and __rolling_record.uncordon and __rolling_node is not changed

- name: Record that the change is finished
  become: true
  gpufleet.core.rolling_step:
    step: finish
