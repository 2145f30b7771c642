---
__gpu_stack_file: '[^\n:]+[.](ya?ml|json)$'
__gpu_stack_template: '[^\n:]+[.]j2$'
__gpu_stack_entries: "{{ [gpu_stack_manifests | default([], true)] | flatten(1) }}"
__gpu_stack_files: "{{ __gpu_stack_entries | select('string') | select('match', __gpu_stack_file) | list }}"
__gpu_stack_templates: "{{ __gpu_stack_entries | select('string') | select('match', __gpu_stack_template) | list }}"
# With no chart of ours, the manifests may be what makes the GPUs appear.
__gpu_stack_manifests_first: "{{ lookup('gpufleet.core.setting', 'gpu_stack_kind') == 'none' }}"
