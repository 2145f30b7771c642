---
__audit_options:
  clusters: "{{ lookup('gpufleet.core.setting', 'audit_clusters') }}"
  vms: "{{ lookup('gpufleet.core.setting', 'audit_vms') }}"
  hosts: "{{ lookup('gpufleet.core.setting', 'audit_hosts') }}"
  json: "{{ lookup('gpufleet.core.setting', 'audit_json') }}"
  html: "{{ lookup('gpufleet.core.setting', 'audit_html') }}"
  fail_on: "{{ lookup('gpufleet.core.setting', 'audit_fail_on') }}"
  horizon_hours: "{{ lookup('gpufleet.core.setting', 'audit_horizon_hours') }}"
  prices: "{{ lookup('gpufleet.core.setting', 'audit_prices') }}"
__audit_connection: "{{ lookup('gpufleet.core.cluster', 'connection') }}"
__audit_aws_connection: "{{ lookup('gpufleet.core.cluster', 'aws_connection') }}"
__audit_provider: "{{ lookup('gpufleet.core.cluster', 'provider') }}"
