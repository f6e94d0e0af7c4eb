digitalocean:
  title: DigitalOcean regional load balancer
  protocols:
    value: [TCP, UDP]
    source: &api https://github.com/digitalocean/openapi/tree/7c1300c4/specification/resources/load_balancers/models
  mixedProtocols:
    value: true
    source: &docs https://github.com/digitalocean/digitalocean-cloud-controller-manager/tree/70d527e38/docs/controllers/services
  samePort: {value: twoListeners, source: *docs, inferred: true}
  ranges: {value: portByPort, source: *api, inferred: true, note: A rule has a single port field.}
  allPorts: {value: false, source: *api, inferred: true}
  wholeAddress: {value: [], source: *api, inferred: true}
  maxListeners: {value: 0, unverified: true, verifiedUpTo: 2, note: No limit was found. There is surely one.}
  maxParts: {value: 0, unverified: true}
  sharedAddress: {value: false, source: *api, inferred: true}
  passthrough: {value: false, source: *api, note: "The REGIONAL_NETWORK type passes packets through. This profile is for REGIONAL."}
  duplicateTargetPorts: {value: true, source: *api, inferred: true, note: Each port has its own node port.}
  reservedPorts:
    value: ["50053-50055/tcp+udp"]
    source: https://github.com/digitalocean/digitalocean-cloud-controller-manager/blob/70d527e38/README.md
  families: {value: [IPv4, DualStack], source: *api}
  sourceRanges: {value: true, source: *api}
  affinity: {value: false, source: *api, note: Stickiness is by cookie only.}
  staticAddress: {value: true, source: *docs, note: Only an address of a range that you brought.}
  internal: {value: optional, source: *api}
  tlsAnnotations:
    value: [service.beta.kubernetes.io/do-loadbalancer-certificate-id, service.beta.kubernetes.io/do-loadbalancer-certificate-name]
    source: *docs
