# Part of the built-in roles view, edit and admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [rollcall.dev]
    resources: [addonbundles, addonreleases, clusteraddonreleases]
    verbs: [get, list, watch]
---
# Part of no built-in role: whoever creates a release can act as any ServiceAccount of its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-editor
rules:
  - apiGroups: [rollcall.dev]
    resources: [addonreleases]
    verbs: [get, list, watch, create, update, patch, delete]
