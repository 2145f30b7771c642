---
argument_specs:
  main:
    short_description: Report what the fleet costs, and what is wrong with it
    description:
      - Reads the clusters, VMs and hosts that are in the play, and prints one report. The playbook C(gpufleet.core.audit) runs it.
      - What was not read is reported as unknown.
    options:
      audit_clusters:
        description: The inventory's clusters.
        type: list
        elements: str
        default: []
      audit_vms:
        description: The inventory's VMs.
        type: list
        elements: str
        default: []
      audit_hosts:
        description: The inventory's GPU hosts.
        type: list
        elements: str
        default: []
      audit_json:
        description: Where to write the report as JSON. Defaults to C(gpufleet_audit_json).
        type: raw
      audit_html:
        description: Where to write it as one web page. Defaults to C(gpufleet_audit_html).
        type: raw
      audit_metrics:
        description: Where to write it as Prometheus metrics. Defaults to C(gpufleet_audit_metrics).
        type: raw
      audit_fail_on:
        description:
          - V(never), V(critical) or V(warning). The last two also fail on what is unknown.
          - Defaults to C(gpufleet_audit_fail_on), or V(never).
        type: raw
      audit_horizon_hours:
        description: An end that is nearer than this is a finding. Defaults to C(gpufleet_audit_horizon_hours), or 24.
        type: raw
      audit_group_by:
        description: A tag by which to add up the spend too. Defaults to C(gpufleet_audit_group_by).
        type: str
      audit_prices:
        description: USD for one machine and one hour, by machine type. Defaults to C(gpufleet_audit_prices).
        type: raw
