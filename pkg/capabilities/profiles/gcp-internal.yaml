gcp-internal:
  title: Google Cloud internal passthrough Network Load Balancer
  driver: gcp
  part: forwarding rule
  protocols:
    value: [TCP, UDP]
    source: &sharing https://cloud.google.com/load-balancing/docs/internal/multiple-forwarding-rules-same-ip
    note: SCTP takes the whole address.
  mixedProtocols: {value: false, source: *sharing, note: A rule has one protocol.}
  samePort: {value: separateParts, source: *sharing}
  ranges:
    value: portByPort
    source: &api https://github.com/googleapis/google-api-go-client/blob/main/compute/v1/compute-api.json
    note: portRange is not offered for this product.
  allPorts: {value: true, source: *sharing, note: "Only such a rule forwards the later fragments of a large UDP datagram, which have no port."}
  wholeAddress:
    value: [TCP, UDP, SCTP]
    source: https://cloud.google.com/load-balancing/docs/internal/setting-up-ilb-multiple-protocols
    note: "L3_DEFAULT, which also carries ICMP, ESP, AH and GRE."
  maxListeners: {value: 5, source: *sharing}
  maxParts: {value: 10, source: *sharing}
  sharedAddress: {value: true, source: *sharing}
  passthrough:
    value: true
    source: &passthrough https://cloud.google.com/load-balancing/docs/passthrough-network-load-balancer
  duplicateTargetPorts: {value: true, source: *passthrough, inferred: true, note: The cloud does not see targetPorts.}
  reservedPorts: {value: [], source: *api, inferred: true}
  families: {value: [IPv4, IPv6, DualStack], source: *api, note: A rule has one family.}
  sourceRanges: {value: true, source: *api, note: By VPC firewall rules.}
  affinity: {value: true, source: *api}
  staticAddress: {value: true, source: *api}
  internal: {value: always, source: *passthrough}
