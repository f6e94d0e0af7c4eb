ibm-nlb:
  title: IBM Cloud VPC public network load balancer
  protocols:
    value: [TCP, UDP]
    source: &limitations https://github.com/ibm-cloud-docs/vpc/blob/master/nlb-limitations.md
  mixedProtocols: {value: true, source: *limitations}
  samePort: {value: separateParts, source: *limitations, note: Every listener needs a port of its own.}
  ranges:
    value: oneListener
    source: &ranges https://github.com/ibm-cloud-docs/vpc/blob/master/nlb-port-range.md
    note: A range keeps its port numbers.
  allPorts: {value: true, source: *ranges, inferred: true, note: As the widest range.}
  wholeAddress: {value: [], source: *ranges, inferred: true}
  maxListeners:
    value: 10
    source: &quotas https://github.com/ibm-cloud-docs/vpc/blob/master/quotas.md
  maxParts: {value: 50, source: *quotas, note: "The quota of a region, shared by all Services."}
  sharedAddress:
    value: false
    source: &faq https://github.com/ibm-cloud-docs/vpc/blob/master/nlb-faqs.md
    inferred: true
  passthrough: {value: false, source: *ranges, unverified: true, note: Ports are remapped. Which address a node sees is not known.}
  duplicateTargetPorts:
    value: true
    source: &members https://github.com/ibm-cloud-docs/vpc/blob/master/lb-ts-nlb-members-same-port.md
    inferred: true
    note: Only because each port has its own node port.
  uniqueNodePorts: {value: true, source: *members, note: "An instance and port may be a member once, across all balancers."}
  reservedPorts: {value: [], unverified: true}
  families: {value: [IPv4], unverified: true}
  sourceRanges: {value: true, unverified: true, note: Probably by security groups.}
  affinity: {value: true, source: "https://github.com/ibm-cloud-docs/vpc"}
  staticAddress: {value: false, source: *faq, inferred: true, note: "The address is fixed for the balancer's life, but is not chosen."}
  internal: {value: never, source: *ranges, note: "Private balancers exist, but have no ranges. This profile is for public ones."}
