hetzner:
  title: Hetzner Cloud Load Balancer
  protocols:
    value: [TCP]
    source: &api https://github.com/hetznercloud/hcloud-go/blob/b8cfa39/hcloud/load_balancer.go
  mixedProtocols: {value: false, source: *api}
  samePort: {value: separateParts, source: *api, note: There is only one protocol.}
  ranges: {value: portByPort, source: *api, inferred: true}
  allPorts: {value: false, source: *api, inferred: true}
  wholeAddress: {value: [], source: *api, inferred: true}
  maxListeners:
    value: 5
    unverified: true
    verifiedUpTo: 2
    note: "A third party's figure for the type lb11. Put your type's max_services in a profile file."
  maxParts:
    value: 20
    source: &overview https://docs.hetzner.com/cloud/load-balancers/overview
    note: "The adjustable limit of an account, shared by all Services."
  sharedAddress: {value: false, source: *api, inferred: true}
  passthrough: {value: false, source: *api}
  duplicateTargetPorts: {value: true, source: *api, inferred: true, note: Each port has its own node port.}
  reservedPorts: {value: [], unverified: true}
  families: {value: [IPv4, DualStack], source: *overview, note: A balancer always has both addresses. It reaches nodes by IPv4.}
  sourceRanges: {value: false, source: *api, inferred: true, note: The API has no field for them.}
  affinity: {value: false, source: *api, inferred: true}
  staticAddress: {value: false, source: *api, inferred: true}
  internal: {value: optional, source: *api, note: The public interface can be switched off.}
  tlsAnnotations:
    value: [load-balancer.hetzner.cloud/http-certificates, load-balancer.hetzner.cloud/http-managed-certificate-domains]
    source: https://github.com/hetznercloud/hcloud-cloud-controller-manager/blob/6485324f/internal/annotation/load_balancer.go
