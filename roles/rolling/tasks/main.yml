---
- name: Pin and validate the host, or queue it for a batch
  become: true
  gpufleet.core._role:
    step: rolling.pin
  register: __rolling

- name: Roll the changes that interrupt work
  ansible.builtin.include_tasks: round.yml
  loop: "{{ query('gpufleet.core._next', 'rounds') }}"
  loop_control:
    loop_var: __rolling_round

- name: Note the results  # noqa: var-naming[no-role-prefix] as the roles whose work this one does
  ansible.builtin.set_fact:
    nvidia_driver_result: "{{ __rolling.driver | default(omit) }}"
    nvidia_toolkit_result: "{{ __rolling.toolkit | default(omit) }}"
    validate_host_result: "{{ __rolling.validation | default(omit) }}"
    validate_host_gpus: "{{ __rolling.validation.validated_gpus | default(omit) }}"
    # A new VM with a faulty GPU has been exchanged for another.
    ansible_host: "{{ __rolling.validation.login.host | default(omit) }}"
    ansible_ssh_host: "{{ __rolling.validation.login.host | default(omit) }}"
    ansible_port: "{{ __rolling.validation.login.port | default(omit) }}"
    ansible_ssh_port: "{{ __rolling.validation.login.port | default(omit) }}"
    ansible_ssh_common_args: "{{ __rolling.validation.login.ssh_options | default(omit) }}"
  when: __rolling.driver is defined or __rolling.toolkit is defined or __rolling.validation is defined
