---
- name: Have the node {{ __rolling_node_state }}
  gpufleet.core.k8s_node_drain:
    names: ["{{ __rolling_host.node }}"]
    state: "{{ __rolling_node_state }}"
    when_busy: "{{ lookup('gpufleet.core.setting', 'rolling_when_busy') }}"
    wait_timeout: "{{ lookup('gpufleet.core.setting', 'rolling_wait_timeout') }}"
  module_defaults:
    gpufleet.core.k8s_node_drain: "{{ lookup('gpufleet.core.setting', 'rolling_connection') }}"
  delegate_to: localhost
  vars:
    # Variables, because an inventory's own would beat the keywords.
    ansible_connection: local
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  register: __rolling_node
  when: __rolling_host.node is truthy
