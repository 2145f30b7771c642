---
# Ansible runs included files in the order in which hosts ask for them, so the hosts ask one at a time.
# Each host checks for itself that the batches before its own have succeeded.
- name: Take the batches in order
  throttle: 1
  block:
    - name: Give each host its batch
      ansible.builtin.include_tasks: batch.yml
      loop: "{{ query('gpufleet.core._next', 'turn', __rolling_round) }}"
      loop_control:
        loop_var: __rolling_batch
