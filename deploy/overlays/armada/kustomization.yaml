apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # Use ../cert-manager in its place to have both.
  - ../../base
patches:
  - target: {kind: Deployment, name: nodeinfo}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --group-label=armadaproject.io/node-type}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --pool-label=armadaproject.io/pool}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --managed-label=armada_job_id}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --tolerate=armadaproject.io/reservation}
