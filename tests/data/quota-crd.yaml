apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenantresourcequotas.gems.kubegems.io
spec:
  group: gems.kubegems.io
  scope: Cluster
  names: {kind: TenantResourceQuota, plural: tenantresourcequotas}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
