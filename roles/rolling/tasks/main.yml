---
- name: Count the host in, so that the roll notices if it drops out
  ansible.builtin.group_by:
    key: _gpufleet_inspected
  changed_when: false

- name: Look for a kubelet and for an unfinished change
  become: true
  gpufleet.core.rolling_step:
    step: inspect
    batches: "{{ lookup('gpufleet.core.setting', 'rolling_batches') }}"
    drain: "{{ lookup('gpufleet.core.setting', 'rolling_drain') }}"
    node: "{{ rolling_node_name | default(omit) }}"
  register: __rolling_host

- name: Plan the change
  check_mode: true
  ansible.builtin.import_tasks: change.yml

- name: Decide whether the host waits for a batch
  gpufleet.core.rolling_step:
    step: sort
    results: "{{ __rolling_results }}"
    has_connection: "{{ lookup('gpufleet.core.setting', 'rolling_connection') | length > 0 }}"
  register: __rolling_turn

# One task for both, since a converged host pays for each task that it skips.
- name: Queue the host, or make a change that interrupts nothing
  ansible.builtin.include_tasks: "{{ 'queue' if __rolling_turn.queued else 'change' }}.yml"
  when: __rolling_turn.queued or (not ansible_check_mode and __rolling_results | select('changed') | list | length > 0)

- name: Validate the host
  ansible.builtin.include_role:
    name: gpufleet.core.validate_host
    rolespec_validate: false
  when: not __rolling_turn.queued and not __rolling_removes_driver | bool
