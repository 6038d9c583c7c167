# Bind this to an executor's ServiceAccount. It opens every reading RPC but those about pods.
# To hold room, the executor also needs the right to create pods in its jobs' namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeinfo-executor
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
