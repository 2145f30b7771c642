---
# Rules for the metrics that the audit writes to gpufleet_audit_metrics.
groups:
  - name: gpufleet
    rules:
      - alert: GpuFaulty
        expr: gpufleet_machine_faulty == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.machine }} has a faulty GPU. Run the playbook repair."

      - alert: GpuFleetPaysForUndeclared
        expr: gpufleet_check_findings{severity="critical", check=~"undeclared|twins|uncertain_entry|unusable_reservation"} > 0
        labels: {severity: critical}
        annotations:
          summary: "Something bills that should not ({{ $labels.check }}). The audit says what to run."

      - alert: GpuReservationIdle
        expr: gpufleet_idle_hourly_cost_usd > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pool }} has idle reserved GPUs that cost {{ $value }} USD an hour."

      - alert: GpuSpendJumped
        expr: sum(gpufleet_hourly_cost_usd) > 1.5 * sum(gpufleet_hourly_cost_usd offset 1d)
        labels: {severity: warning}
        annotations:
          summary: "The fleet costs {{ $value }} USD an hour, over half as much again as a day ago."

      - alert: GpuCapacityEnds
        expr: gpufleet_end_timestamp_seconds - time() < 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} ends within six hours. Save its work, or extend it."

      - alert: GpuFleetUnwatched
        expr: >-
          count(
            time() - gpufleet_audit_timestamp_seconds > 3 * 3600
            or absent(gpufleet_audit_timestamp_seconds)
            or gpufleet_findings{severity="unknown"} > 0
          )
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: The audit has not run, or cannot read a part of the fleet. The other alerts may be missing.
