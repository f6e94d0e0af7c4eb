---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: bgppeers.lb-controller.dev
spec:
  group: lb-controller.dev
  names:
    categories:
    - lb-controller
    kind: BGPPeer
    listKind: BGPPeerList
    plural: bgppeers
    singular: bgppeer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.peerAddress
      name: Address
      type: string
    - jsonPath: .spec.peerASN
      name: ASN
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.established
      name: Established
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: BGPPeer is a router that nodes open BGP sessions to.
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
            description: Spec describes the router and the session.
            properties:
              bfdProfile:
                description: BFDProfile names a BFDProfile, and turns BFD on.
                type: string
              connectTime:
                description: ConnectTime is the wait between attempts to connect,
                  in whole seconds.
                type: string
                x-kubernetes-validations:
                - message: write a duration from 1s to 65535s
                  rule: duration(self) >= duration('1s') && duration(self) <= duration('65535s')
              disableMP:
                description: DisableMP is deprecated, and has no effect.
                type: boolean
              dualStackAddressFamily:
                description: DualStackAddressFamily carries IPv4 and IPv6 routes on
                  this one session.
                type: boolean
              dynamicASN:
                description: DynamicASN, in place of peerASN, accepts our own AS ("internal")
                  or any other ("external").
                enum:
                - internal
                - external
                type: string
              ebgpMultiHop:
                description: EBGPMultiHop makes BFD multihop on an eBGP session. BGP
                  reaches a distant router without it.
                type: boolean
              enableGracefulRestart:
                description: EnableGracefulRestart has the router keep a node's routes
                  while its speaker restarts.
                type: boolean
              holdTime:
                description: HoldTime is 0, or at least 3s. By default 90s, or three
                  times keepaliveTime.
                type: string
                x-kubernetes-validations:
                - message: write a duration such as 90s
                  rule: duration(self) >= duration('0s')
              interface:
                description: Interface, in place of peerAddress, peers with the link-local
                  neighbour there (unnumbered BGP).
                type: string
              keepaliveTime:
                description: KeepaliveTime is a third of holdTime by default.
                type: string
                x-kubernetes-validations:
                - message: write a duration such as 30s
                  rule: duration(self) >= duration('0s')
              localASN:
                description: LocalASN replaces myASN on this session.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              myASN:
                description: MyASN is the nodes' AS number.
                format: int64
                maximum: 4294967295
                minimum: 1
                type: integer
              nodeSelectors:
                description: NodeSelectors limits the session to nodes that match
                  any of them. Empty means all.
                items:
                  description: |-
                    A label selector is a label query over a set of resources. The result of matchLabels and
                    matchExpressions are ANDed. An empty label selector matches all objects. A null
                    label selector matches no objects.
                  properties:
                    matchExpressions:
                      description: matchExpressions is a list of label selector requirements.
                        The requirements are ANDed.
                      items:
                        description: |-
                          A label selector requirement is a selector that contains values, a key, and an operator that
                          relates the key and values.
                        properties:
                          key:
                            description: key is the label key that the selector applies
                              to.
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
              password:
                description: Password is the TCP MD5 password. Prefer passwordSecret.
                type: string
              passwordSecret:
                description: PasswordSecret names a Secret in this namespace whose
                  "password" key holds the TCP MD5 password.
                properties:
                  name:
                    description: name is unique within a namespace to reference a
                      secret resource.
                    type: string
                  namespace:
                    description: namespace defines the space within which the secret
                      name must be unique.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              peerASN:
                description: PeerASN is the router's AS number.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              peerAddress:
                description: PeerAddress is the router's address.
                type: string
              peerPort:
                description: PeerPort is the router's port. 179 by default.
                maximum: 16384
                minimum: 1
                type: integer
              routerID:
                description: RouterID is the nodes' BGP identifier. By default each
                  node derives its own.
                type: string
              sourceAddress:
                description: SourceAddress is the local address to connect from.
                type: string
              takeOver:
                description: |-
                  TakeOver connects as soon as the session of another daemon on the node ends, as in a migration.
                  By default that session is kept free while the daemon runs, and for two minutes more.
                type: boolean
              vrf:
                description: VRF names the nodes' VRF device in which the router is
                  reached.
                type: string
            required:
            - myASN
            type: object
            x-kubernetes-validations:
            - message: set exactly one of peerASN and dynamicASN
              rule: (has(self.peerASN) && self.peerASN != 0) != has(self.dynamicASN)
            - message: set exactly one of peerAddress and interface
              rule: has(self.peerAddress) != has(self.interface)
            - message: set only one of password and passwordSecret
              rule: '!has(self.password) || !has(self.passwordSecret) || !has(self.passwordSecret.name)'
          status:
            description: Status sums up the nodes' sessions.
            properties:
              conditions:
                description: Conditions holds Accepted and, when part of the object
                  is not honoured, Degraded.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              established:
                description: Established is how many of them have their session up.
                format: int32
                type: integer
              nodes:
                description: Nodes is the number of running speakers that peer with
                  this router.
                format: int32
                type: integer
              sessions:
                description: Sessions lists up to 32 sessions, those that are down
                  first.
                items:
                  description: NodeSession is one node's session to a BGPPeer.
                  properties:
                    bfd:
                      description: BFD is the state of the BFD session, if there is
                        one.
                      type: string
                    lastError:
                      description: LastError is why the session last went down, or
                        cannot come up.
                      type: string
                    node:
                      description: Node is the node's name.
                      type: string
                    peer:
                      description: Peer is the BGPPeer's name.
                      type: string
                    state:
                      description: State is "Established", or the state in which the
                        session waits.
                      type: string
                  required:
                  - node
                  - peer
                  - state
                  type: object
                maxItems: 32
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
