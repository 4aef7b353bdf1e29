rules:
  - name: requests
    limits: [200/s burst 50]
  - name: tokens
    limits: [10_000/min]
    on_degraded: deny
  - name: streams
    limits: [20 in flight]
