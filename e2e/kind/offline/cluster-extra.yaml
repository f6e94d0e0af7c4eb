  # Appended to ../cluster.yaml. The home-made image has no CNI agent, DNS or etcd pod.
  disableDefaultCNI: true
  kubeProxyMode: nftables
kubeadmConfigPatches:
  - |
    kind: InitConfiguration
    skipPhases: [preflight, addon/coredns]
  - |
    kind: ClusterConfiguration
    etcd:
      external:
        endpoints: ["http://127.0.0.1:2379"]
