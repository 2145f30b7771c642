---
# This call changes nothing. With evict its plan lists only the consents that no evidence can give.
- name: Plan the change to a VM in use
  ansible.builtin.include_tasks: "{{ __gpu_vm.provider }}.yml"
  vars:
    __gpu_vm_call:
      title: Plan, supposing that the VM is idle
      preview: true
      wait: true
      when_busy: evict
      evidence: {id: "{{ __gpu_vm_found.vm.id }}", checked_at: "{{ now().timestamp() }}", work: []}
  when: __gpu_vm_found.vm is truthy

- name: See whether the plan takes the VM away
  gpufleet.core.gpu_vm_step:
    step: judge
    plan: "{{ gpu_vm_result.preview if __gpu_vm_found.vm else [] }}"
  register: __gpu_vm_fate

# Before a successor is bought too: a VM that is busy or cannot be emptied then costs no second one.
- name: Make the change, short of terminating a VM whose successor comes first
  ansible.builtin.import_tasks: change.yml
  vars:
    __gpu_vm_phase: "{{ 'create' if __gpu_vm_fate.successor_first else 'all' }}"

# Work may have started, and results changed, while the successor booted.
- name: Empty the old VM again, and terminate it
  ansible.builtin.include_tasks: change.yml
  vars:
    __gpu_vm_phase: terminate
  when: __gpu_vm_fate.successor_first

- name: Note the VM that the host had
  ansible.builtin.set_fact:
    __gpu_vm_earlier_login: "{{ __gpu_vm_found.login if __gpu_vm_found.login and __gpu_vm_found.vm.handed_over else {} }}"

- name: Take the address of the VM that it has now
  ansible.builtin.import_tasks: address.yml
  vars:
    __gpu_vm_candidates: >-
      {{ [gpu_vm_result.vm | combine({'name': __gpu_vm.options.name})]
         if gpu_vm_result.vm and not (__gpu_vm.check_mode and __gpu_vm_fate.leaves) else [] }}
    __gpu_vm_ended: "{{ gpu_vm_result.ended }}"

- name: Wait for a new VM to allow a login
  gpufleet.core.gpu_vm_step:
    step: login
  when: not __gpu_vm.check_mode and __gpu_vm_found.login is truthy and __gpu_vm_found.login != __gpu_vm_earlier_login
