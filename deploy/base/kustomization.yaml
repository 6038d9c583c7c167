apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nodeinfo
labels:
  - pairs:
      app.kubernetes.io/name: nodeinfo
    includeSelectors: true
resources:
  - namespace.yaml
  - rbac.yaml
  - caller-roles.yaml
  - deployment.yaml
  - service.yaml
  - network-policy.yaml
images:
  - name: nodeinfo
    newName: registry.example.com/nodeinfo
    newTag: 0.1.0
