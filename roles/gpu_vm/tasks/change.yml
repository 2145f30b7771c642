---
- name: Empty the VM
  become: true
  when: __gpu_vm_fate.ready_to_leave and __gpu_vm_found.login is truthy
  module_defaults:
    gpufleet.core.gpu_vm_files:
      id: "{{ __gpu_vm_found.vm.id | default('') }}"
      paths: "{{ __gpu_vm.results }}"
      dest: >-
        {{ gpu_vm_results_dir | default('.', true) | expanduser }}/{{ __gpu_vm.options.name }}/{{
           __gpu_vm_found.vm.id | default('') | regex_replace('[^A-Za-z0-9-]', '-') }}
      missing: "{{ lookup('gpufleet.core.setting', 'gpu_vm_missing_results') }}"
      when_busy: "{{ __gpu_vm.when_busy }}"
      wait_timeout: "{{ lookup('gpufleet.core.setting', 'gpu_vm_wait_timeout') }}"
  block:
    - name: Copy and verify the results
      gpufleet.core.gpu_vm_files:
        step: copy

    # A task of its own, because the other hosts' copies may take hours.
    - name: Check that the VM is idle, and that the copy is still complete
      gpufleet.core.gpu_vm_files:
        step: verify
      register: __gpu_vm_idle
      when: __gpu_vm_phase != 'create'

- name: Change the VM
  vars:
    # Never evict on a plan that the tasks above did not see, or results could go unsaved. Waiting was their job.
    __gpu_vm_guard:
      when_busy: "{{ __gpu_vm_fate.when_busy }}"
      evidence: "{{ __gpu_vm_idle.evidence | default({}, true) }}"
      replace_phase: "{{ __gpu_vm_phase }}"
  block:
    # Every host gets through this before any waits, so all VMs boot together however few forks there are.
    - name: Send the request
      ansible.builtin.include_tasks: "{{ __gpu_vm.provider }}.yml"
      vars:
        __gpu_vm_call: "{{ __gpu_vm_guard | combine({'title': 'Request', 'wait': false}) }}"
      when: not __gpu_vm.check_mode and __gpu_vm_fate.changes

    - name: Wait for the outcome
      ansible.builtin.include_tasks: "{{ __gpu_vm.provider }}.yml"
      vars:
        __gpu_vm_call: "{{ __gpu_vm_guard | combine({'title': 'Outcome', 'wait': true}) }}"
      when: not __gpu_vm.check_mode or __gpu_vm_fate.changes
