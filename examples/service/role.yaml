# What a pod needs to take part in elections in its own namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: billing
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: billing-elections
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: billing-elections
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: billing-elections
subjects:
  - kind: ServiceAccount
    name: billing
