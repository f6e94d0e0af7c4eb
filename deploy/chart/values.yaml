# Every value is described in values.schema.json, and in docs/reference.md.

addresses: []

layer2:
  enabled: true
  interfaces: []

bgp:
  peers: []
  advertisement: {}
  bfdProfiles: []

loadBalancerClass: ""
logLevel: info
checkCluster: true
checkUpgrade: true

image:
  registry: localhost
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

controller:
  replicas: 2
  extraArgs: []
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - key: node-role.kubernetes.io/control-plane
      operator: Exists
      effect: NoSchedule
    - key: node-role.kubernetes.io/master
      operator: Exists
      effect: NoSchedule
    - key: node-role.kubernetes.io/etcd
      operator: Exists
    - key: CriticalAddonsOnly
      operator: Exists
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
  podLabels: {}
  podAnnotations: {}
  serviceAccountAnnotations: {}

speaker:
  cleanup: false
  bpffs: /sys/fs/bpf
  capabilities: [NET_ADMIN, NET_RAW, BPF]
  metricsPort: 7957
  maxUnavailable: 1
  extraArgs: []
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  resources:
    requests:
      cpu: 100m
      memory: 64Mi
  podLabels: {}
  podAnnotations: {}

plugin:
  enabled: false
  cloudConfig:
    provider: metal
  env: []
  credentialsSecret: ""

metallb:
  namespace: metallb-system
  crds: false
  takeOver: false

monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  labels: {}
