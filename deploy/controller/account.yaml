apiVersion: v1
kind: ServiceAccount
metadata:
  name: rollcall
  namespace: rollcall-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rollcall-leader-election
  namespace: rollcall-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rollcall-leader-election
  namespace: rollcall-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rollcall-leader-election}
subjects:
  - {kind: ServiceAccount, name: rollcall, namespace: rollcall-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rollcall-stored-state
  namespace: rollcall-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rollcall-stored-state
  namespace: rollcall-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rollcall-stored-state}
subjects:
  - {kind: ServiceAccount, name: rollcall, namespace: rollcall-system}
