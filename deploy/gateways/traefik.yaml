http:
  routers:
    site:
      rule: PathPrefix(`/`)
      middlewares: [ringfence]  # before the site's own
      service: site
  services:
    site:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:9000"}]

  middlewares:
    ringfence:
      chain:
        middlewares: [ringfence-before, ringfence-ask, ringfence-after]
    ringfence-before:
      headers:
        customRequestHeaders:
          X-Ringfence-Token: YOUR-TOKEN
          # Removed, or a client behind a trusted balancer could choose them.
          X-Forwarded-Method: ""
          X-Forwarded-Host: ""
          X-Forwarded-Uri: ""
    ringfence-ask:
      forwardAuth:
        address: http://127.0.0.1:8080/v1/forward-auth
        trustForwardHeader: true
    ringfence-after:
      headers:
        customRequestHeaders:
          X-Ringfence-Token: ""  # the site must not see it
