# build.sh fills in the variables, and runs nfpm from the root of the repository.
name: drover
version: ${VERSION}
arch: ${GOARCH}
platform: linux
section: net
priority: optional
maintainer: The drover authors
license: Apache-2.0
description: |
  Load balancer for Rancher, RKE2, k3s and OpenShift nodes
  drover ends TLS or passes it through, routes by name to pools of nodes,
  carries websockets, and sends traffic only to nodes that are alive.
recommends: [ca-certificates]
contents:
  - {src: "${BINARY}", dst: /usr/bin/drover, expand: true, file_info: {mode: 0755}}
  - {src: deploy/systemd/drover.service, dst: /usr/lib/systemd/system/drover.service, file_info: {mode: 0644}}
  - {src: deploy/systemd/sysusers.conf, dst: /usr/lib/sysusers.d/drover.conf, file_info: {mode: 0644}}
  - {dst: /etc/drover, type: dir, file_info: {mode: 0755}}
  # Laid out as in the repository, so that the manual's links work.
  - {dst: /usr/share/doc/drover, type: dir, file_info: {mode: 0755}}
  - {dst: /usr/share/doc/drover/docs, type: dir, file_info: {mode: 0755}}
  - {src: "docs/*", dst: /usr/share/doc/drover/docs/, file_info: {mode: 0644}}
  - {dst: /usr/share/doc/drover/deploy, type: dir, file_info: {mode: 0755}}
  - {src: "deploy/rbac*.yaml", dst: /usr/share/doc/drover/deploy/, file_info: {mode: 0644}}
  - {dst: /usr/share/doc/drover/deploy/grafana, type: dir, file_info: {mode: 0755}}
  - {src: "deploy/grafana/*", dst: /usr/share/doc/drover/deploy/grafana/, file_info: {mode: 0644}}
  - {dst: /usr/share/doc/drover/deploy/prometheus, type: dir, file_info: {mode: 0755}}
  - {src: "deploy/prometheus/alerts.yaml", dst: /usr/share/doc/drover/deploy/prometheus/, file_info: {mode: 0644}}
  - {dst: /usr/share/doc/drover/deploy/keepalived, type: dir, file_info: {mode: 0755}}
  - {src: "deploy/keepalived/*", dst: /usr/share/doc/drover/deploy/keepalived/, file_info: {mode: 0644}}
  - {src: "${LICENSES}", dst: /usr/share/doc/drover/copyright, expand: true, file_info: {mode: 0644}}
scripts:
  postinstall: deploy/package/postinstall.sh
  preremove: deploy/package/preremove.sh
  postremove: deploy/package/postremove.sh
