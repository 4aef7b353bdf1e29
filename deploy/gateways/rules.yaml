rules:
  - name: login
    limits: [5/min]
    on_degraded: deny
    match: {method: POST, path: /login}

  - name: api
    limits: [100/min]
    match: {host: api.example.com, path: /v1}
    key: {header: X-Api-Key}
