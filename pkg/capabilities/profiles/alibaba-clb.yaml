alibaba-clb:
  title: Alibaba Cloud Classic Load Balancer
  protocols:
    value: [TCP, UDP]
    source: &api https://github.com/alibabacloud-go/slb-20140515/tree/master/client
  mixedProtocols:
    value: true
    source: https://github.com/kubernetes/enhancements/tree/64765b4b0/keps/sig-network/1435-mixed-protocol-lb
  samePort: {value: twoListeners, unverified: true}
  ranges: {value: portByPort, source: *api, inferred: true, note: The API has no field for a range.}
  allPorts: {value: false, source: *api, inferred: true}
  wholeAddress: {value: [], source: *api, inferred: true}
  maxListeners: {value: 50, unverified: true, verifiedUpTo: 3, note: Read only in a copy of Alibaba's documentation.}
  maxParts: {value: 30, unverified: true, note: "A placeholder: the quota depends on the account. Put yours in a profile file."}
  sharedAddress: {value: false, source: *api, inferred: true}
  passthrough: {value: false, source: *api}
  duplicateTargetPorts: {value: true, source: *api, inferred: true, note: Each port has its own node port.}
  reservedPorts: {value: [250/udp, 4789-4790/udp], unverified: true}
  families: {value: [IPv4, IPv6], source: *api, note: An instance has one family.}
  sourceRanges: {value: true, source: *api, note: By a listener's access control list.}
  affinity: {value: true, source: *api}
  staticAddress: {value: true, source: *api, note: A private address only.}
  internal: {value: optional, source: *api}
  tlsAnnotations:
    value: [service.beta.kubernetes.io/alibaba-cloud-loadbalancer-cert-id]
    source: https://github.com/kubernetes/cloud-provider-alibaba-cloud
