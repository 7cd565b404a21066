# drover in front of OpenShift. These names must resolve to this machine:
#   api.<host>, api-int.<host> and *.apps.<host>
<acme>
pools:
  control-plane:
    # Add the bootstrap node for the installation, and remove it afterwards.
    nodes: <nodes>
    health:
      # An API server must leave the pool within 30 s of failing /readyz; this takes 15 s.
      - {url: "https://:6443/readyz", status: 200, interval: 5s, for: [6443]}
      - {url: "https://:22623/healthz", status: 200, interval: 5s, for: [22623]}
  ingress:
    # The nodes that run the routers: the workers, unless the cluster has only three nodes.
    nodes: <nodes>
    health: {url: "http://:1936/healthz/ready", status: 200, interval: 5s}
    balance: client_ip

routes:
  - {listen: ":6443", to: "tcp://control-plane:6443"}
  # The machine config server hands out the nodes' secrets. Allow every node of the
  # cluster, workers included, and nothing else.
  - {listen: ":22623", to: "tcp://control-plane:22623", allow: <cluster>}
  - {listen: http, to: "tcp://ingress:80"}
  - {listen: https, to: "tcp://ingress:443"}
