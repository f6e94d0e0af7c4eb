kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
  - role: worker
  - role: worker
networking:
  ipFamily: dual
  podSubnet: 10.244.0.0/16,fd00:10:244::/56
