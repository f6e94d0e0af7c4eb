oci-nlb:
  title: Oracle Cloud Network Load Balancer
  protocols:
    value: [TCP, UDP]
    source: &api https://github.com/oracle/oci-go-sdk/tree/7ce2eb7c46/networkloadbalancer
  mixedProtocols: {value: true, source: *api}
  samePort: {value: oneListener, source: *api, note: A TCP_AND_UDP listener.}
  ranges: {value: portByPort, source: *api, inferred: true, note: A listener has a single port field.}
  allPorts:
    value: true
    source: https://oracle.com/au/cloud/networking/flexible-network-load-balancer/faq
    note: Port 0.
  wholeAddress: {value: [TCP, UDP], source: *api, note: An L3IP listener. Whether it carries SCTP is not known.}
  maxListeners: {value: 50, unverified: true, verifiedUpTo: 2, note: Read only in a copy of Oracle's documentation.}
  maxParts: {value: 4, unverified: true, note: "A placeholder: the limit depends on the tenancy. Put yours in a profile file."}
  sharedAddress: {value: false, source: *api, inferred: true}
  passthrough: {value: false, source: *api, note: isPreserveSourceDestination would pass packets through. This profile is for the default.}
  duplicateTargetPorts: {value: true, source: *api, inferred: true, note: Each port has its own node port.}
  reservedPorts: {value: [], unverified: true}
  families: {value: [IPv4, IPv6, DualStack], source: *api}
  sourceRanges: {value: true, source: *api, note: By network security groups.}
  affinity: {value: true, source: *api, note: "By two-tuple hashing, which Oracle's own plugin does not derive from sessionAffinity."}
  staticAddress: {value: true, source: *api}
  internal: {value: optional, source: *api}
