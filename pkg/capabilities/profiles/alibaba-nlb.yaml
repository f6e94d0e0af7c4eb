alibaba-nlb:
  title: Alibaba Cloud Network Load Balancer
  protocols:
    value: [TCP, UDP]
    source: &api https://github.com/alibabacloud-go/nlb-20220430/tree/master/client
  mixedProtocols: {value: true, source: *api}
  samePort:
    value: twoListeners
    source: &plugin https://github.com/kubernetes/cloud-provider-alibaba-cloud/tree/master/pkg/controller/service
    inferred: true
    note: Alibaba's own plugin checks overlaps for each protocol.
  ranges: {value: oneListener, source: *api, note: A range keeps its port numbers.}
  allPorts: {value: true, source: *api, inferred: true, note: As the widest range.}
  wholeAddress: {value: [], source: *api, inferred: true}
  maxListeners:
    value: 50
    source: &quotas https://www.alibabacloud.com/help/en/slb/network-load-balancer/user-guide/nlb-quotas
    note: Adjustable.
  maxParts: {value: 60, source: *quotas, note: "The adjustable quota of a region, shared by all Services."}
  sharedAddress: {value: false, source: *api, inferred: true}
  passthrough: {value: false, source: *api}
  duplicateTargetPorts: {value: true, source: *api, inferred: true, note: Each port has its own node port.}
  reservedPorts: {value: [], source: *api, inferred: true}
  families: {value: [IPv4, DualStack], source: *api}
  sourceRanges: {value: true, source: *api, note: By security groups.}
  affinity: {value: true, source: *api}
  staticAddress: {value: false, source: *api, note: "A balancer takes an address for each zone, not one address."}
  internal: {value: optional, source: *api}
  tlsAnnotations: {value: [service.beta.kubernetes.io/alibaba-cloud-loadbalancer-cert-id], source: *plugin}
