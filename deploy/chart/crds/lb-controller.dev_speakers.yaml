---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: speakers.lb-controller.dev
spec:
  group: lb-controller.dev
  names:
    categories:
    - lb-controller
    kind: Speaker
    listKind: SpeakerList
    plural: speakers
    singular: speaker
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.layer2Addresses
      name: Layer2
      type: integer
    - jsonPath: .status.establishedSessions
      name: Sessions
      type: integer
    - jsonPath: .status.faults[0].reason
      name: Fault
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: |-
          Speaker is one node's report. It has the node's name and is written by that node
          only. It counts only while the Lease "speaker-<node>" is fresh.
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
          status:
            description: Status is the report.
            properties:
              answers:
                description: Answers lets the speakers agree on whether any client
                  of a Service is answered.
                properties:
                  answered:
                    description: Answered are those that another node lists in either
                      way, while this node serves their clients.
                    items:
                      type: string
                    maxItems: 1024
                    type: array
                  handedOn:
                    description: HandedOn are those whose connections this node steers
                      to others, and never sees completed.
                    items:
                      type: string
                    maxItems: 1024
                    type: array
                  unanswered:
                    description: Unanswered are those whose connections keep arriving
                      at this node, and get no answer.
                    items:
                      type: string
                    maxItems: 1024
                    type: array
                type: object
              answersHealthChecks:
                description: |-
                  AnswersHealthChecks is true when the speaker can answer a cloud's health check. A cloud's
                  load balancer that asks kube-proxy goes on doing so until every running speaker can.
                type: boolean
              directUnavailable:
                description: |-
                  DirectUnavailable is why the node runs no eBPF programs, once a Service needs them. It then serves direct as nat,
                  which is a fault only for a Service that asked for direct.
                type: string
              establishedSessions:
                description: EstablishedSessions is the number of BGP sessions that
                  are up.
                format: int32
                type: integer
              faults:
                description: Faults are what the node could not do, host ports that
                  it left alone included.
                items:
                  description: Fault is something that a node could not do.
                  properties:
                    loadBalancer:
                      description: LoadBalancer names the plan that is affected. Empty
                        means the whole node.
                      type: string
                    message:
                      description: Message gives the cause and the cure.
                      type: string
                    ports:
                      description: Ports are the ports left to the host, for PortConflict.
                      type: string
                    reason:
                      description: |-
                        Reason is NodeFailed (the rules are not in place), PortConflict (the host holds
                        a port), or another word for a fault that may not stop traffic.
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                maxItems: 128
                type: array
              gateways:
                description: |-
                  Gateways are the next hops of the node's routes, in every table. No Service is given one.
                  Of more than 64, those of the widest routes are listed.
                items:
                  type: string
                maxItems: 64
                type: array
              gossipAddress:
                description: GossipAddress is the address and port at which other
                  speakers reach this one.
                type: string
              ignoresExcludeLabel:
                description: |-
                  IgnoresExcludeLabel is true when the node announces despite the
                  exclude-from-external-load-balancers label.
                type: boolean
              interfaces:
                description: Interfaces are those on which the node can answer ARP
                  and NDP.
                items:
                  description: Interface is a network interface of a node.
                  properties:
                    hardwareAddress:
                      description: HardwareAddress is its MAC address, which a stand-in
                        gives out while this speaker restarts.
                      type: string
                    lostGateways:
                      description: LostGateways are the gateways there, of pools and
                        of default routes, that do not answer this node.
                      items:
                        type: string
                      type: array
                    name:
                      description: Name is the interface's name.
                      type: string
                    subnets:
                      description: Subnets are the CIDRs that it is on.
                      items:
                        type: string
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 64
                type: array
              layer2Addresses:
                description: Layer2Addresses is the number of addresses that the node
                  answers for.
                format: int32
                type: integer
              progress:
                description: |-
                  Progress lists the plans for which this node knows more than the LoadBalancer's
                  status says. The controller copies it there, after which an entry may be dropped.
                items:
                  description: Progress is how far a node has applied one plan, and
                    its role in it.
                  properties:
                    bgp:
                      description: |-
                        BGP lists the addresses whose routes it has sent on an established session.
                        Of the nodes that have, one reports it.
                      items:
                        type: string
                      type: array
                    forwarders:
                      description: |-
                        Forwarders are other nodes that have told this one that they forward that generation to their
                        own pods, and have no other role. It spares them a report.
                      items:
                        type: string
                      maxItems: 16
                      type: array
                    forwards:
                      description: |-
                        Forwards is true on a node that has its rules for a plan which needs that very node:
                        a selected node of a node address pool, or one with a serving pod when
                        forwarding is direct or nothing is announced.
                      type: boolean
                    generation:
                      description: Generation is the generation that the node's kernel
                        holds.
                      format: int64
                      type: integer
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
                    loadBalancer:
                      description: LoadBalancer is the LoadBalancer's name.
                      type: string
                    uid:
                      description: UID is the LoadBalancer's UID.
                      type: string
                  required:
                  - generation
                  - loadBalancer
                  - uid
                  type: object
                maxItems: 512
                type: array
              sessions:
                description: Sessions are the node's BGP sessions.
                items:
                  description: Session is a BGP session.
                  properties:
                    bfd:
                      description: BFD is the state of the BFD session, if there is
                        one.
                      type: string
                    lastError:
                      description: LastError is why the session last went down, or
                        cannot come up.
                      type: string
                    peer:
                      description: Peer is the BGPPeer's name.
                      type: string
                    state:
                      description: State is "Established", or the state in which the
                        session waits.
                      type: string
                  required:
                  - peer
                  - state
                  type: object
                type: array
              unreachable:
                description: Unreachable names nodes whose speakers this one knows
                  of but cannot hear.
                items:
                  type: string
                maxItems: 64
                type: array
              version:
                description: Version is the speaker's version.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
