---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: loadbalancers.lb-controller.dev
spec:
  group: lb-controller.dev
  names:
    categories:
    - lb-controller
    kind: LoadBalancer
    listKind: LoadBalancerList
    plural: loadbalancers
    shortNames:
    - lb
    singular: loadbalancer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.summary.addresses
      name: Address
      type: string
    - jsonPath: .spec.summary.ports
      name: Ports
      type: string
    - jsonPath: .spec.verdict
      name: Verdict
      type: string
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .spec.forwarding
      name: Forwarding
      priority: 1
      type: string
    - jsonPath: .spec.provider
      name: Provider
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: |-
          LoadBalancer is the accepted plan of one Service, and the record of what it holds.
          It is named "<namespace>.<name>" after the Service. Only the controller writes it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec is the plan.
            properties:
              addressPerPod:
                description: AddressPerPod is true when each address leads only to
                  the pod of its ordinal.
                type: boolean
              addresses:
                description: Addresses are the addresses held from pools, or given
                  by the cloud.
                items:
                  description: Address is one outside address of a Service.
                  properties:
                    gateway:
                      description: Gateway is where packets from the address go to
                        leave its subnet, if its pool says so.
                      type: string
                    hostname:
                      description: Hostname is a cloud balancer's DNS name.
                      type: string
                    ip:
                      description: IP is the address. A cloud may give a hostname
                        in its place.
                      type: string
                    occupied:
                      description: Occupied is true for an adopted address that a
                        node, a gateway or another host has too. Nodes touch only
                        its listeners.
                      type: boolean
                    ordinal:
                      description: Ordinal is the StatefulSet ordinal that has the
                        address, with addressPerPod.
                      format: int32
                      type: integer
                    parts:
                      description: Parts are the indexes of the parts behind this
                        address. Empty means all.
                      items:
                        format: int32
                        type: integer
                      type: array
                    pool:
                      description: Pool is the pool that has the address, or that
                        last had it.
                      type: string
                    poolLabels:
                      additionalProperties:
                        type: string
                      description: PoolLabels are that pool's labels, so that the
                        address stays announced if the pool goes.
                      type: object
                    replyViaAnnouncer:
                      description: ReplyViaAnnouncer is true when only the node that
                        announces the address may send from it.
                      type: boolean
                    unprobed:
                      description: Unprobed is true for an address that was given
                        out while no speaker ran. No node serves the plan until one
                        has probed it.
                      type: boolean
                  type: object
                type: array
              affinity:
                description: |-
                  Affinity is set when the Service names one. Otherwise it is client for a ranged
                  Service or with affinitySeconds, and else flow.
                enum:
                - client
                - flow
                type: string
              affinitySeconds:
                description: AffinitySeconds is the timeout of ClientIP session affinity,
                  or 0 without it.
                format: int32
                type: integer
              closed:
                description: Closed is true while the cloud's balancer keeps its addresses
                  and lets no client in.
                type: boolean
              cloudAnnotationsRead:
                description: CloudAnnotationsRead is false in a cloud's plan from
                  a release that ignored the cloud's own annotations.
                type: boolean
              cloudOptions:
                description: CloudOptions are what the Service asks under the cloud's
                  own annotation keys.
                properties:
                  crossZone:
                    description: CrossZone says whether a zone's front end sends to
                      other zones. Unset, the driver decides.
                    type: boolean
                  globalAccess:
                    description: GlobalAccess lets other regions reach an internal
                      balancer.
                    type: boolean
                  idleTimeoutMilliseconds:
                    description: IdleTimeoutMilliseconds is how long an idle connection
                      lasts. Unset, the driver decides.
                    format: int64
                    type: integer
                  networkTier:
                    description: NetworkTier is Google Cloud's Standard or Premium.
                      Unset, it is the project's.
                    type: string
                  preserveClientIP:
                    description: PreserveClientIP says whether AWS leaves the client's
                      address on TCP packets. Unset, the driver decides.
                    type: boolean
                  proxyProtocol:
                    description: ProxyProtocol is the version of the PROXY protocol
                      that pods receive.
                    format: int32
                    type: integer
                  staticAddresses:
                    description: StaticAddresses names addresses that the cloud's
                      account owns, in the cloud's own terms.
                    items:
                      type: string
                    type: array
                type: object
              clusterIPs:
                description: |-
                  ClusterIPs are the Service's cluster addresses. Listeners that are not in
                  spec.ports are served on them too.
                items:
                  type: string
                type: array
              delivery:
                description: Delivery is how outside traffic reaches the nodes.
                enum:
                - Announced
                - NodeAddresses
                - Passthrough
                - NodePorts
                - None
                type: string
              ecmp:
                description: ECMP announces a ranged Service from every eligible node
                  with an equal path.
                type: boolean
              egress:
                description: Egress is true when all that the pods send out of the
                  cluster leaves from the Service's address.
                type: boolean
              egressPorts:
                description: EgressPorts are the source ports of that traffic, for
                  each node. A node that has none drops it.
                items:
                  description: 'EgressPorts are one node''s source ports: on TCP,
                    on UDP and as ping identifiers, at each address of a plan.'
                  properties:
                    endPort:
                      description: EndPort is the last port.
                      type: integer
                    node:
                      description: Node is the node's name.
                      type: string
                    port:
                      description: Port is the first port.
                      type: integer
                  required:
                  - endPort
                  - node
                  - port
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              externalLocal:
                description: ExternalLocal is true when externalTrafficPolicy is Local.
                type: boolean
              families:
                description: Families are the IP families that are served, the primary
                  first.
                items:
                  description: |-
                    IPFamily represents the IP Family (IPv4 or IPv6). This type is used
                    to express the family of an IP expressed by a type (e.g. service.spec.ipFamilies).
                  type: string
                type: array
              forwarding:
                description: |-
                  Forwarding is how nodes take it to the pods. It is never "proxy" on an
                  address that has a ranged Service.
                enum:
                - nat
                - direct
                - proxy
                type: string
              forwardingDefaulted:
                description: |-
                  ForwardingDefaulted is true when forwarding is direct only by default. A node
                  that cannot do direct then serves the plan as nat.
                type: boolean
              healthCheckPort:
                description: HealthCheckPort is the TCP port at which a cloud probes
                  each node.
                type: integer
              healthCheckSources:
                description: |-
                  HealthCheckSources are the CIDRs that the probes come from, when the cloud sends
                  them to the Service's own address. A node answers those itself.
                items:
                  type: string
                type: array
              inherited:
                description: Inherited are the addresses that another controller left
                  in the Service's status, for the cloud to keep.
                items:
                  description: Address is one outside address of a Service.
                  properties:
                    gateway:
                      description: Gateway is where packets from the address go to
                        leave its subnet, if its pool says so.
                      type: string
                    hostname:
                      description: Hostname is a cloud balancer's DNS name.
                      type: string
                    ip:
                      description: IP is the address. A cloud may give a hostname
                        in its place.
                      type: string
                    occupied:
                      description: Occupied is true for an adopted address that a
                        node, a gateway or another host has too. Nodes touch only
                        its listeners.
                      type: boolean
                    ordinal:
                      description: Ordinal is the StatefulSet ordinal that has the
                        address, with addressPerPod.
                      format: int32
                      type: integer
                    parts:
                      description: Parts are the indexes of the parts behind this
                        address. Empty means all.
                      items:
                        format: int32
                        type: integer
                      type: array
                    pool:
                      description: Pool is the pool that has the address, or that
                        last had it.
                      type: string
                    poolLabels:
                      additionalProperties:
                        type: string
                      description: PoolLabels are that pool's labels, so that the
                        address stays announced if the pool goes.
                      type: object
                    replyViaAnnouncer:
                      description: ReplyViaAnnouncer is true when only the node that
                        announces the address may send from it.
                      type: boolean
                    unprobed:
                      description: Unprobed is true for an address that was given
                        out while no speaker ran. No node serves the plan until one
                        has probed it.
                      type: boolean
                  type: object
                type: array
              installation:
                description: |-
                  Installation is the UID of the controller's namespace. Another value marks a
                  restored object, which waits a while for its Service.
                type: string
              internal:
                description: Internal is true for a cloud's internal load balancer.
                type: boolean
              internalLocal:
                description: InternalLocal is true when internalTrafficPolicy is Local.
                type: boolean
              listeners:
                description: |-
                  Listeners are the ports that are served. They do not overlap, except that a
                  spec.ports entry may lie inside a range, and then takes precedence.
                items:
                  description: Listener is a run of outside ports, and where they
                    lead.
                  properties:
                    autoFor:
                      description: |-
                        AutoFor is set when the outside ports were picked, to the number that the
                        Service wrote for the first of them.
                      type: integer
                    endPort:
                      description: EndPort is the last port.
                      maximum: 65535
                      minimum: 1
                      type: integer
                    nodePort:
                      description: NodePort is where a remapping cloud delivers the
                        first outside port; the rest follow in order.
                      type: integer
                    port:
                      description: Port is the first port.
                      maximum: 65535
                      minimum: 1
                      type: integer
                    portsPerPod:
                      description: PortsPerPod replaces the plan's for this range.
                      type: integer
                    protocol:
                      description: Protocol is TCP, UDP, SCTP, or ALL for the whole
                        address.
                      enum:
                      - TCP
                      - UDP
                      - SCTP
                      - ALL
                      type: string
                    sameTarget:
                      description: SameTarget leads every pod's slice to the same
                        ports, from targetPort on.
                      type: boolean
                    servicePort:
                      description: |-
                        ServicePort is set for a spec.ports entry, to its name, which may be empty.
                        The pod's port is then the one of that name in the EndpointSlices.
                      type: string
                    targetPort:
                      description: |-
                        TargetPort is the pod's port for the first outside port; the rest follow in
                        order. It is not set for a spec.ports entry.
                      type: integer
                  required:
                  - endPort
                  - port
                  - protocol
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              narrowed:
                description: |-
                  Narrowed is true for a cloud's plan that stands in for the one that the Service asks for,
                  and lets in no more than that would.
                type: boolean
              nodePool:
                description: NodePool is the pool of node addresses, when delivery
                  is NodeAddresses.
                properties:
                  name:
                    description: Name is the pool's name.
                    type: string
                  nodeSelectors:
                    description: NodeSelectors picks the nodes that match any of them.
                      Empty means all.
                    items:
                      description: |-
                        A label selector is a label query over a set of resources. The result of matchLabels and
                        matchExpressions are ANDed. An empty label selector matches all objects. A null
                        label selector matches no objects.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
                                type: string
                              operator:
                                description: |-
                                  operator represents a key's relationship to a set of values.
                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: |-
                                  values is an array of string values. If the operator is In or NotIn,
                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                  the values array must be empty. This array is replaced during a strategic
                                  merge patch.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: |-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    type: array
                  type:
                    description: Type is the kind of node address to serve on. InternalIP
                      by default.
                    enum:
                    - InternalIP
                    - ExternalIP
                    type: string
                required:
                - name
                type: object
              parts:
                description: Parts are the cloud's front ends, kept so that an edit
                  moves no listener.
                items:
                  description: Part is one front end at a cloud.
                  properties:
                    family:
                      description: Family is the part's IP family.
                      type: string
                    index:
                      description: Index identifies the part among those of its family.
                      format: int32
                      type: integer
                    listeners:
                      description: Listeners are the ports that it carries.
                      items:
                        description: PortRange is a run of ports of one protocol.
                        properties:
                          endPort:
                            description: EndPort is the last port.
                            maximum: 65535
                            minimum: 1
                            type: integer
                          port:
                            description: Port is the first port.
                            maximum: 65535
                            minimum: 1
                            type: integer
                          protocol:
                            description: Protocol is TCP, UDP, SCTP, or ALL for the
                              whole address.
                            enum:
                            - TCP
                            - UDP
                            - SCTP
                            - ALL
                            type: string
                        required:
                        - endPort
                        - port
                        - protocol
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - family
                  - index
                  - listeners
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              portsPerPod:
                description: |-
                  PortsPerPod, when set, gives slice i of each range of more than one port to
                  StatefulSet ordinal i. A listener may have a size of its own.
                format: int32
                type: integer
              provider:
                description: Provider is the capability profile that accepted the
                  plan.
                type: string
              ranged:
                description: Ranged is true when the Service has the ports annotation.
                  The address then keeps to one node.
                type: boolean
              requestedAddresses:
                description: RequestedAddresses are the addresses that the Service
                  asked for.
                items:
                  type: string
                type: array
              requestedForwarding:
                description: RequestedForwarding is the mode that the Service named.
                  One that named none keeps its mode when a release changes the default.
                enum:
                - nat
                - direct
                - proxy
                type: string
              requestedPool:
                description: RequestedPool is the pool that the Service asked for
                  by name. Only a change of it moves the Service.
                type: string
              service:
                description: Service is the Service that this plan serves.
                properties:
                  created:
                    description: Created is when the Service was created. Where two
                      Services contend, the older wins.
                    format: date-time
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels are the Service's labels, for advertisements'
                      serviceSelectors.
                    type: object
                  name:
                    description: Name is the Service's name.
                    type: string
                  namespace:
                    description: Namespace is the Service's namespace.
                    type: string
                  selector:
                    additionalProperties:
                      type: string
                    description: Selector is the Service's pod selector, kept with
                      egress or when externalTrafficPolicy is Local.
                    type: object
                  uid:
                    description: UID is the Service's UID.
                    type: string
                required:
                - name
                - namespace
                - uid
                type: object
              sharingKey:
                description: SharingKey is the key under which the addresses may be
                  shared.
                type: string
              sourceRanges:
                description: SourceRanges are the CIDRs that may connect. Empty means
                  all.
                items:
                  type: string
                type: array
              staleRequests:
                additionalProperties:
                  type: string
                description: |-
                  StaleRequests are other controllers' requests for an address that the Service did not have
                  when it was adopted, by annotation. Each is ignored until its value changes.
                type: object
              summary:
                description: Summary is the plan in words, for display.
                properties:
                  addresses:
                    description: Addresses lists the addresses.
                    type: string
                  ports:
                    description: Ports lists the first listeners.
                    type: string
                type: object
              verdict:
                description: Verdict is Accept or Split.
                enum:
                - Accept
                - Split
                type: string
            required:
            - delivery
            - forwarding
            - provider
            - service
            - verdict
            type: object
            x-kubernetes-map-type: atomic
          status:
            description: Status is what the nodes have confirmed.
            properties:
              node:
                description: |-
                  Node is the node that announces the addresses. For a ranged Service it is
                  also the pin: the election ranks it first.
                type: string
              nodes:
                description: Nodes lists the nodes that have a role, as their Speakers
                  reported it.
                items:
                  description: NodeRole is a Role, and the node that has it.
                  properties:
                    bgp:
                      description: |-
                        BGP lists the addresses whose routes it has sent on an established session.
                        Of the nodes that have, one reports it.
                      items:
                        type: string
                      type: array
                    forwards:
                      description: |-
                        Forwards is true on a node that has its rules for a plan which needs that very node:
                        a selected node of a node address pool, or one with a serving pod when
                        forwarding is direct or nothing is announced.
                      type: boolean
                    idle:
                      description: |-
                        Idle lists the addresses for which the node knows no serving pod of this Service:
                        those of the above that it announces for a sharer, or its own in a node address pool.
                      items:
                        type: string
                      type: array
                    layer2:
                      description: Layer2 lists the addresses that the node answers
                        ARP or NDP for.
                      items:
                        type: string
                      type: array
                    node:
                      description: Node is the node's name.
                      type: string
                  required:
                  - node
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              programmedGeneration:
                description: ProgrammedGeneration is the last generation that the
                  nodes confirmed.
                format: int64
                type: integer
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
