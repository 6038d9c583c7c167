apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeinfo
---
# No right to write: with --allow-writes, a write is made under the caller's token.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeinfo
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # The optional kinds. The server runs without any of these, and its statistics say which it lacks.
  - {apiGroups: [""], resources: [namespaces, limitranges, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, volumeattachments], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
  - {apiGroups: [gems.kubegems.io], resources: [tenantresourcequotas], verbs: [list, watch]}
  # These two are for --auth token.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeinfo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodeinfo
subjects:
  - kind: ServiceAccount
    name: nodeinfo
---
# Replicas share holds as Leases in their own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeinfo-holds
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeinfo-holds
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodeinfo-holds
subjects:
  - kind: ServiceAccount
    name: nodeinfo
