apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodeinfo
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      serviceAccountName: nodeinfo
      # A Service named nodeinfo would otherwise add NODEINFO_* variables, which is where settings are read from.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: nodeinfo}
      containers:
        - name: nodeinfo
          image: nodeinfo
          args:
            - serve
            - --listen=0.0.0.0:50051
            - --admin-listen=0.0.0.0:9464
            - --tls-cert=/etc/nodeinfo/tls/tls.crt
            - --tls-key=/etc/nodeinfo/tls/tls.key
            - --auth=token
            - --token-audience=nodeinfo
            - --hold-namespace=$(POD_NAMESPACE)
            - --log-format=json
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            # With no CPU limit, the runtime would start a thread for each of the node's cores.
            - {name: TOKIO_WORKER_THREADS, value: "4"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: admin, containerPort: 9464}
          # For 5,000 nodes, 150,000 pods and 1,000 subscribers; see "Sizing" in docs/performance.md.
          resources:
            requests: {cpu: 100m, memory: 384Mi}
            limits: {memory: 1Gi}
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # Lets the Service stop sending new connections before this replica refuses them.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/nodeinfo/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: nodeinfo-tls, defaultMode: 0440}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodeinfo
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: nodeinfo}
