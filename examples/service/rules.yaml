rules:
  - name: instance
    scope: local
    limits: [150/s]

  - name: total
    limits: [10000/s]

  - name: vendor
    limits: [50/s, 1000000 per calendar month in Europe/Berlin]
    overrides:
      trial-*: [50/s, 20 per calendar month in Europe/Berlin]

  # The provider bans overuse, so when in doubt, do not call it.
  - name: provider
    limits: [10/s, 4 in flight]
    on_degraded: deny
