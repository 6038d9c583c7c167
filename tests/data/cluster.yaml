apiVersion: v1
kind: List
items:
  - kind: Node
    metadata:
      name: cpu-1
      labels: {topology.kubernetes.io/zone: eu-west-1a, node.kubernetes.io/instance-type: m6i.2xlarge}
    spec: {providerID: "aws:///eu-west-1a/i-1"}
    status:
      capacity: {cpu: "8", memory: 32Gi, ephemeral-storage: 100Gi, pods: "110"}
      allocatable: {cpu: 7910m, memory: 30Gi, ephemeral-storage: 90Gi, pods: "110"}
      conditions: [{type: Ready, status: "True"}]
  - kind: Node
    metadata:
      name: cpu-2
      labels: {topology.kubernetes.io/zone: eu-west-1b}
    spec:
      unschedulable: true
      taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]
    status:
      capacity: {cpu: "8", memory: 32Gi, pods: "110"}
      conditions: [{type: Ready, status: Unknown}]
  - kind: Node
    metadata:
      name: gpu-1
      labels: {topology.kubernetes.io/zone: eu-west-1b, nvidia.com/gpu.product: A100}
      annotations: {note: kept for the training team}
    spec:
      taints: [{key: nvidia.com/gpu, value: a100, effect: NoSchedule}]
    status:
      capacity: {cpu: "96", memory: 1152Gi, pods: "110", nvidia.com/gpu: "8"}
      conditions: [{type: Ready, status: "True", reason: KubeletReady, message: kubelet is ready}]
      nodeInfo: {kubeletVersion: v1.34.3, architecture: amd64}
  - kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      nodeName: cpu-1
      containers:
        - {name: web, image: "web:1", resources: {requests: {cpu: 250m, memory: 512Mi}, limits: {cpu: "1"}}}
    status: {phase: Running}
  - kind: Pod
    metadata: {name: train, namespace: ml, deletionTimestamp: "2027-01-01T00:00:00Z"}
    spec:
      nodeName: gpu-1
      priority: 1000
      containers:
        - {name: train, image: "train:2", resources: {requests: {cpu: "48", memory: 1000Gi, nvidia.com/gpu: "6"}}}
    status: {phase: Running}
  - kind: Pod
    metadata: {name: waiting, namespace: ml}
    spec:
      containers:
        - {name: train, image: "train:2", resources: {requests: {cpu: "4", nvidia.com/gpu: "4"}}}
  - kind: TenantResourceQuota
    metadata: {name: ml}
    spec:
      hard: {limits.cpu: 200, requests.memory: 2Ti}
