metal:
  title: Bare metal, by ARP, NDP or BGP
  driver: metal
  part: front end
  protocols: {value: [TCP, UDP, SCTP], source: &forwarding docs/forwarding.md}
  mixedProtocols: {value: true, source: *forwarding}
  samePort: {value: twoListeners, source: *forwarding}
  ranges: {value: oneListener, source: *forwarding}
  allPorts: {value: true, source: *forwarding}
  wholeAddress: {value: [TCP, UDP, SCTP], source: *forwarding, note: Not on a shared address or on node addresses.}
  maxListeners: {value: 0, source: *forwarding, note: "The ports annotation holds up to 1,024 entries, and a Service takes up to 20,480 entries in a node's rules."}
  maxParts: {value: 1, source: *forwarding}
  sharedAddress: {value: true, source: &pools docs/pools.md}
  passthrough: {value: true, source: *forwarding}
  duplicateTargetPorts: {value: true, source: *forwarding, note: In every forwarding mode.}
  reservedPorts: {value: [], source: *pools, note: "A pool can reserve ports, and node addresses always reserve some."}
  families: {value: [IPv4, IPv6, DualStack], source: *pools}
  sourceRanges: {value: true, source: *forwarding}
  affinity: {value: true, source: *forwarding}
  staticAddress: {value: true, source: *pools}
  internal: {value: optional, source: *pools, note: "The annotation has no effect: the pool decides who can reach an address."}
  pools: {value: true, source: *pools}
