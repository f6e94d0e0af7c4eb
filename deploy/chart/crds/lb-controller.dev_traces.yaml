---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: traces.lb-controller.dev
spec:
  group: lb-controller.dev
  names:
    categories:
    - lb-controller
    kind: Trace
    listKind: TraceList
    plural: traces
    singular: trace
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.loadBalancer
      name: Service
      type: string
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.probe.client
      name: Client
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: |-
          Trace asks one node what it sees of one Service: a probe, or else the current traffic. The commands
          "trace" and "status" write the spec, and that node the status. The node deletes it after 15 seconds.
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
            description: Spec is the question.
            properties:
              loadBalancer:
                description: LoadBalancer is the name of the Service's LoadBalancer.
                maxLength: 253
                type: string
              node:
                description: Node is the node that is asked.
                maxLength: 253
                type: string
              probe:
                description: Probe is the packet to look out for. Without it the node
                  reports its traffic.
                properties:
                  address:
                    description: Address must be one that the Service is served on.
                    maxLength: 45
                    type: string
                  client:
                    description: Client is the source address.
                    maxLength: 45
                    type: string
                  clientPort:
                    description: ClientPort is the source port, from a block that
                      no real client picks.
                    maximum: 307
                    minimum: 288
                    type: integer
                  port:
                    description: Port must be one of the Service's outside ports.
                    maximum: 65535
                    minimum: 1
                    type: integer
                  protocol:
                    description: Protocol is TCP or UDP.
                    enum:
                    - TCP
                    - UDP
                    type: string
                  token:
                    description: Token is a random number, by which the packet is
                      known after any translation.
                    format: int32
                    minimum: 1
                    type: integer
                required:
                - address
                - client
                - clientPort
                - port
                - protocol
                - token
                type: object
              send:
                description: Send has this node put the probe on its own uplink, as
                  if it had arrived there.
                type: boolean
            required:
            - loadBalancer
            - node
            type: object
            x-kubernetes-validations:
            - message: a Trace cannot be edited; create another
              rule: self == oldSelf
          status:
            description: Status is the node's answer.
            properties:
              message:
                description: Message says why it failed.
                type: string
              obstacle:
                description: Obstacle is why the kernel would not route the probe,
                  with the cure.
                type: string
              phase:
                description: Phase is empty until the node has taken the question
                  up.
                enum:
                - Watching
                - Done
                - PortInUse
                - Failed
                type: string
              refusing:
                description: Refusing has the addresses of the pods that refuse the
                  clients' datagrams, while the Service is Unanswered.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              sightings:
                description: Sightings are the places on the node where the probe,
                  or what came back, was seen.
                items:
                  description: Sighting is one packet at one point.
                  properties:
                    chain:
                      description: Chain is the chain in that table.
                      type: string
                    destination:
                      description: Destination is its destination address and port
                        there.
                      type: string
                    interface:
                      description: Interface is set for Received and Sent.
                      type: string
                    packet:
                      description: Packet is Probe, Answer or Refusal.
                      type: string
                    point:
                      description: Point is where it was.
                      type: string
                    rule:
                      description: Rule is the rule's handle in that chain, or 0 for
                        the chain's policy.
                      format: int64
                      type: integer
                    source:
                      description: Source is its source address and port there. An
                        ICMP error has port 0.
                      type: string
                    table:
                      description: Table is set for Dropped, with its family, as in
                        "ip filter".
                      type: string
                  required:
                  - destination
                  - packet
                  - point
                  - source
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              traffic:
                description: Traffic answers a question with no probe.
                properties:
                  dropped:
                    additionalProperties:
                      format: int64
                      type: integer
                    description: Dropped has the packets that it dropped on purpose,
                      by reason.
                    type: object
                  idleMilliseconds:
                    description: IdleMilliseconds is how long ago a packet last arrived.
                      It is absent if none has in that time.
                    format: int64
                    type: integer
                  milliseconds:
                    description: Milliseconds is the time that the counts cover.
                    format: int64
                    type: integer
                  pods:
                    additionalProperties:
                      description: TrafficCounts are packets, bytes and new connections.
                      properties:
                        bytesIn:
                          description: BytesIn are those packets' bytes.
                          format: int64
                          type: integer
                        bytesOut:
                          description: BytesOut are those packets' bytes.
                          format: int64
                          type: integer
                        connections:
                          description: Connections are the flows that clients began.
                          format: int64
                          type: integer
                        packetsIn:
                          description: PacketsIn came from clients.
                          format: int64
                          type: integer
                        packetsOut:
                          description: PacketsOut went to clients.
                          format: int64
                          type: integer
                      required:
                      - bytesIn
                      - bytesOut
                      - connections
                      - packetsIn
                      - packetsOut
                      type: object
                    description: Pods has Served by the pod's address, for the 256
                      busiest.
                    type: object
                  served:
                    description: Served is what this node carried between clients
                      and pods.
                    properties:
                      bytesIn:
                        description: BytesIn are those packets' bytes.
                        format: int64
                        type: integer
                      bytesOut:
                        description: BytesOut are those packets' bytes.
                        format: int64
                        type: integer
                      connections:
                        description: Connections are the flows that clients began.
                        format: int64
                        type: integer
                      packetsIn:
                        description: PacketsIn came from clients.
                        format: int64
                        type: integer
                      packetsOut:
                        description: PacketsOut went to clients.
                        format: int64
                        type: integer
                    required:
                    - bytesIn
                    - bytesOut
                    - connections
                    - packetsIn
                    - packetsOut
                    type: object
                  steered:
                    description: Steered is what it handed to the pods' nodes, which
                      count it as served.
                    properties:
                      bytesIn:
                        description: BytesIn are those packets' bytes.
                        format: int64
                        type: integer
                      bytesOut:
                        description: BytesOut are those packets' bytes.
                        format: int64
                        type: integer
                      connections:
                        description: Connections are the flows that clients began.
                        format: int64
                        type: integer
                      packetsIn:
                        description: PacketsIn came from clients.
                        format: int64
                        type: integer
                      packetsOut:
                        description: PacketsOut went to clients.
                        format: int64
                        type: integer
                    required:
                    - bytesIn
                    - bytesOut
                    - connections
                    - packetsIn
                    - packetsOut
                    type: object
                  watchedMilliseconds:
                    description: WatchedMilliseconds is how long the speaker has followed
                      the counters.
                    format: int64
                    type: integer
                required:
                - milliseconds
                - watchedMilliseconds
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
