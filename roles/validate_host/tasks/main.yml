---
- name: Read and judge the GPUs, the driver and the toolkit
  become: true
  gpufleet.core._role:
    step: validate_host
  register: validate_host_result

- name: Note the validated GPUs  # noqa: var-naming[no-role-prefix] Ansible's own
  ansible.builtin.set_fact:
    validate_host_gpus: "{{ validate_host_result.validated_gpus }}"
    # A new VM with a faulty GPU has been exchanged for another.
    ansible_host: "{{ validate_host_result.login.host | default(omit) }}"
    ansible_ssh_host: "{{ validate_host_result.login.host | default(omit) }}"
    ansible_port: "{{ validate_host_result.login.port | default(omit) }}"
    ansible_ssh_port: "{{ validate_host_result.login.port | default(omit) }}"
    ansible_ssh_common_args: "{{ validate_host_result.login.ssh_options | default(omit) }}"
  when: validate_host_result.validated_gpus is defined
