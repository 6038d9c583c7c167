apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nodeinfo
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nodeinfo}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {nodeinfo-client: "true"}
      ports: [{port: grpc}]
    - from:
        - namespaceSelector:
            matchLabels: {nodeinfo-metrics: "true"}
      ports: [{port: admin}]
  egress:
    # The API server, whose address differs between clusters.
    - ports: [{port: 443}, {port: 6443}, {port: 8443}]
    # DNS, for clusters that give pods that address as a name.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
