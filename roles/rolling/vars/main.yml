---
__rolling_removes_driver: "{{ lookup('gpufleet.core.setting', 'nvidia_driver_state') == 'absent' }}"
__rolling_has_driver: "{{ nvidia_driver_version is defined or __rolling_removes_driver | bool }}"
__rolling_has_toolkit: "{{ nvidia_toolkit_version is defined or lookup('gpufleet.core.setting', 'nvidia_toolkit_state') == 'absent' }}"
__rolling_results: "{{ [nvidia_driver_result | default({}), nvidia_toolkit_result | default({})] }}"
