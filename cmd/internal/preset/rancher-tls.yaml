# drover in front of Rancher. TLS ends here, so Rancher needs:
#   - <needs>
# `drover doctor` tests these.

acme: {email: <email>}

pools:
  rancher:
    nodes: <nodes>
    # Sent to each node under Rancher's name: an ingress answers its own /healthz even when Rancher is dead.
    health: {url: "http://<host>/ping", body: pong}
    # Agents reconnect by themselves, so they may be moved to a node that has returned:
    # rebalance: {paths: [/v3/connect]}

# Port 80 redirects to HTTPS, and answers ACME challenges.
routes:
  - {host: "<host>", to: "http://rancher"}
