# Apply this after rbac.yaml if a pool has discover.service. It is written for kube-system/traefik:
# put your service's namespace and name in the three marked places.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover-service
  namespace: kube-system # the service's namespace
rules:
  - apiGroups: [""]
    resources: [services]
    resourceNames: [traefik] # the service's name
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drover-service
  namespace: kube-system # the service's namespace
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: drover-service
subjects:
  - kind: ServiceAccount
    name: drover
    namespace: drover
