# All that drover needs to follow a cluster's nodes. docs/discovery.md turns it into a kubeconfig.
apiVersion: v1
kind: Namespace
metadata:
  name: drover
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drover
  namespace: drover
---
# A token that does not expire, for a drover outside the cluster. A drover in a pod does not need it.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: drover-token
  namespace: drover
  annotations:
    kubernetes.io/service-account.name: drover
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: drover-nodes
subjects:
  - kind: ServiceAccount
    name: drover
    namespace: drover
