# Bind this to an executor's ServiceAccount. It opens every reading RPC but ListPods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeinfo-executor
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
