oci-lb:
  title: Oracle Cloud Load Balancer
  protocols:
    value: [TCP]
    source: &plugin https://github.com/oracle/oci-cloud-controller-manager/tree/master/pkg/cloudprovider/providers/oci
  mixedProtocols: {value: false, source: *plugin}
  samePort: {value: separateParts, source: *plugin, note: There is only one protocol.}
  ranges:
    value: portByPort
    source: &api https://github.com/oracle/oci-go-sdk/tree/7ce2eb7c46/loadbalancer
    inferred: true
  allPorts: {value: false, source: *api, inferred: true}
  wholeAddress: {value: [], source: *api, inferred: true}
  maxListeners: {value: 16, unverified: true, verifiedUpTo: 2, note: Read only in copies of Oracle's documentation.}
  maxParts: {value: 50, unverified: true, note: "A placeholder: the limit depends on the tenancy. Put yours in a profile file."}
  sharedAddress: {value: false, source: *api, inferred: true}
  passthrough: {value: false, source: *api}
  duplicateTargetPorts: {value: true, source: *api, inferred: true, note: Each port has its own node port.}
  reservedPorts: {value: [], unverified: true}
  families: {value: [IPv4, DualStack], source: *api}
  sourceRanges: {value: true, source: *api, note: By network security groups.}
  affinity: {value: false, source: *plugin, note: Oracle's own plugin refuses it.}
  staticAddress: {value: true, source: *api}
  internal: {value: optional, source: *api}
  tlsAnnotations:
    value: [service.beta.kubernetes.io/oci-load-balancer-tls-secret, service.beta.kubernetes.io/oci-load-balancer-ssl-ports]
    source: https://github.com/oracle/oci-cloud-controller-manager/blob/master/docs/load-balancer-annotations.md
