groups:
  - name: ringfence
    rules:
      - alert: RingfenceDegraded
        expr: sum by (job, cause) (rate(ringfence_degraded_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Answers are not exact: {{ $labels.cause }}"
      - alert: RingfenceCountsLost
        expr: max by (job) (ringfence_lost_partitions + ringfence_lost_local) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Some counts are lost. Bring the nodes back, or run limiterd forget --lost."
      - alert: RingfenceUnsettled
        expr: min by (job) (ringfence_settled) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Some counts have had a single copy for minutes."
      - alert: RingfenceTooFewMembers
        expr: max by (job) (ringfence_holders) < 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "With fewer than three holders, one crash can degrade answers."
      - alert: RingfenceMemory
        expr: ringfence_memory_bytes / ringfence_memory_cap_bytes > 0.55
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will refuse its largest rule's new keys at two thirds of its memory cap."
      - alert: RingfenceRuleFull
        expr: max by (job, rule) (ringfence_rule_full) > 0
        labels: {severity: critical}
        annotations:
          summary: "The rule '{{ $labels.rule }}' takes no new keys. Add memory or nodes, or run limiterd drop."
      - alert: RingfenceSnapshots
        expr: increase(ringfence_snapshot_failures_total[5m]) > 0 or ringfence_snapshots_damaged > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its journal, or found it damaged. See its log."
      - alert: RingfenceRulesStale
        expr: ringfence_rules_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load its rules, and runs on older ones."
      - alert: RingfenceCertificateStale
        expr: ringfence_certificate_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load its certificate, and serves an older one."
      - alert: RingfenceGatewayNotLimited
        expr: sum by (job, cause) (rate(ringfence_setup_faults_total{cause=~"bad_token|bad_request|unknown_domain"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A gateway's calls get no decision, and it may be letting everything pass: {{ $labels.cause }}"
