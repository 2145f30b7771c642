---
audit_clusters: []
audit_vms: []
audit_hosts: []
audit_json: "{{ gpufleet_audit_json | default('') }}"
audit_html: "{{ gpufleet_audit_html | default('') }}"
audit_metrics: "{{ gpufleet_audit_metrics | default('') }}"
audit_fail_on: "{{ gpufleet_audit_fail_on | default('never') }}"
audit_horizon_hours: "{{ gpufleet_audit_horizon_hours | default(24) }}"
audit_prices: "{{ gpufleet_audit_prices | default({}) }}"
audit_group_by: "{{ gpufleet_audit_group_by | default('') }}"
