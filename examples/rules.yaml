rules:
  # Small enough to run out by hand.
  - name: demo
    limits: [3/min]

  # Each vendor, across the whole cluster. All limits must have room.
  - name: vendor
    limits: [50/s, 100000/day]
    overrides:
      acme: [500/s]
      internal-*: unlimited

  # A long quota, kept in 30 buckets, that must never be overrun.
  - name: reports
    limits:
      - {count: 1000000, window: 30d, buckets: 30}
    on_degraded: deny

  # Counted by each node for itself.
  - name: this-instance
    scope: local
    limits: [150/s]
