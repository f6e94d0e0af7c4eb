# Generated from deploy/chart by "make generate". Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: lb-system
  labels:
    # The speaker uses the host's network.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: addressprobes.lb-controller.dev
spec:
  group: lb-controller.dev
  names:
    categories:
    - lb-controller
    kind: AddressProbe
    listKind: AddressProbeList
    plural: addressprobes
    singular: addressprobe
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.generation
      name: Asked
      type: integer
    - jsonPath: .status.observedGeneration
      name: Answered
      type: integer
    - jsonPath: .status.failure
      name: Failure
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: |-
          AddressProbe asks one node whether hosts on its links have addresses that the pools are about
          to give out. It has the node's name. The controller writes the spec, and that node the status.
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
            description: Spec lists the addresses.
            properties:
              addresses:
                description: Addresses has first those that will be given out first.
                items:
                  type: string
                maxItems: 8192
                type: array
                x-kubernetes-list-type: atomic
            required:
            - addresses
            type: object
          status:
            description: Status lists those that a host has.
            properties:
              failure:
                description: Failure is why the node cannot probe.
                type: string
              hosts:
                description: Hosts are those that answered. Nobody answered for the
                  other addresses.
                items:
                  description: Host is a machine that has an address.
                  properties:
                    hardwareAddress:
                      description: HardwareAddress is the MAC address that answered
                        for it.
                      type: string
                    ip:
                      description: IP is the address.
                      type: string
                  required:
                  - hardwareAddress
                  - ip
                  type: object
                maxItems: 8192
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                description: ObservedGeneration is the last generation all of whose
                  addresses were probed.
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: bfdprofiles.lb-controller.dev
spec:
  group: lb-controller.dev
  names:
    categories:
    - lb-controller
    kind: BFDProfile
    listKind: BFDProfileList
    plural: bfdprofiles
    singular: bfdprofile
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.receiveInterval
      name: Receive
      type: integer
    - jsonPath: .spec.transmitInterval
      name: Transmit
      type: integer
    - jsonPath: .spec.detectMultiplier
      name: Multiplier
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: BFDProfile holds the timers of BFD sessions.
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
            description: Spec holds the timers.
            properties:
              detectMultiplier:
                description: DetectMultiplier is how many missed packets end the session.
                  3 by default.
                format: int32
                maximum: 255
                minimum: 2
                type: integer
              echoInterval:
                description: 'EchoInterval is not honoured: there is no echo function.'
                format: int32
                maximum: 60000
                minimum: 10
                type: integer
              echoMode:
                description: 'EchoMode is not honoured: sessions run in asynchronous
                  mode only.'
                type: boolean
              minimumTtl:
                description: MinimumTTL is the lowest TTL accepted on a multihop session.
                format: int32
                maximum: 254
                minimum: 1
                type: integer
              passiveMode:
                description: PassiveMode waits for the router to send first.
                type: boolean
              receiveInterval:
                description: ReceiveInterval is the shortest interval at which a node
                  takes packets. 300 ms by default.
                format: int32
                maximum: 60000
                minimum: 10
                type: integer
              transmitInterval:
                description: TransmitInterval is the shortest interval at which a
                  node sends. 300 ms by default.
                format: int32
                maximum: 60000
                minimum: 10
                type: integer
            type: object
          status:
            description: Status says whether the profile is in use.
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
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: bgpadvertisements.lb-controller.dev
spec:
  group: lb-controller.dev
  names:
    categories:
    - lb-controller
    kind: BGPAdvertisement
    listKind: BGPAdvertisementList
    plural: bgpadvertisements
    singular: bgpadvertisement
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.ipAddressPools
      name: Pools
      type: string
    - jsonPath: .spec.peers
      name: Peers
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: BGPAdvertisement sends routes for the addresses that it covers
          to BGP peers.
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
            description: Spec says what to announce. Empty means every pool, from
              every node, to every peer.
            properties:
              aggregationLength:
                description: AggregationLength is the prefix length of IPv4 routes.
                  32 by default.
                format: int32
                maximum: 32
                minimum: 1
                type: integer
              aggregationLengthV6:
                description: AggregationLengthV6 is the prefix length of IPv6 routes.
                  128 by default.
                format: int32
                maximum: 128
                minimum: 1
                type: integer
              communities:
                description: 'Communities are attached to the routes: "a:b", "large:a:b:c",
                  or a name from a Community. At most 128.'
                items:
                  type: string
                type: array
              ipAddressPoolSelectors:
                description: IPAddressPoolSelectors adds the pools that match any
                  of them.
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
              ipAddressPools:
                description: IPAddressPools names the pools to announce. With no names
                  and no selectors, all are.
                items:
                  type: string
                type: array
              localPref:
                description: LocalPref is the LOCAL_PREF that iBGP peers get.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              nodeSelectors:
                description: NodeSelectors limits announcing to nodes that match any
                  of them. Empty means all.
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
              peers:
                description: Peers names the BGPPeers to announce to. Empty means
                  all.
                items:
                  type: string
                type: array
              serviceSelectors:
                description: ServiceSelectors limits announcing to Services that match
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
            type: object
            x-kubernetes-validations:
            - message: 'serviceSelectors cannot be combined with aggregation: drop
                one of them'
              rule: '!has(self.serviceSelectors) || size(self.serviceSelectors) ==
                0 || ((!has(self.aggregationLength) || self.aggregationLength == 32)
                && (!has(self.aggregationLengthV6) || self.aggregationLengthV6 ==
                128))'
          status:
            description: Status says whether the advertisement is in use.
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
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: communities.lb-controller.dev
spec:
  group: lb-controller.dev
  names:
    categories:
    - lb-controller
    kind: Community
    listKind: CommunityList
    plural: communities
    singular: community
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Community gives names to BGP communities.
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
            description: Spec lists the names.
            properties:
              communities:
                description: Communities are the names, each unique across all Community
                  objects.
                items:
                  description: CommunityAlias is a name for a BGP community.
                  properties:
                    name:
                      description: Name is what a BGPAdvertisement may write in place
                        of the value.
                      type: string
                    value:
                      description: Value is "a:b" or "large:a:b:c".
                      type: string
                  required:
                  - name
                  - value
                  type: object
                type: array
            type: object
          status:
            description: Status says whether the names are in use.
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
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: ipaddresspools.lb-controller.dev
spec:
  group: lb-controller.dev
  names:
    categories:
    - lb-controller
    kind: IPAddressPool
    listKind: IPAddressPoolList
    plural: ipaddresspools
    shortNames:
    - lbpool
    singular: ipaddresspool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.addresses
      name: Addresses
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.assignedIPv4
      name: Used IPv4
      type: integer
    - jsonPath: .status.availableIPv4
      name: Free IPv4
      type: integer
    - jsonPath: .status.assignedIPv6
      name: Used IPv6
      type: integer
    - jsonPath: .status.availableIPv6
      name: Free IPv6
      priority: 1
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: IPAddressPool is a set of addresses that Services may be given.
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
            description: Spec lists the addresses and who may have them.
            properties:
              addresses:
                description: |-
                  Addresses are CIDRs, first-last ranges or single addresses, of either family.
                  They may not overlap another pool's.
                items:
                  type: string
                type: array
              allowEgress:
                description: AllowEgress, when false, keeps the pool from Services
                  that ask for egress. True by default.
                type: boolean
              autoAssign:
                description: |-
                  AutoAssign, when false, keeps the pool for Services that ask for it or for
                  one of its addresses. True by default.
                type: boolean
              autoPorts:
                description: AutoPorts is the range that "auto" draws from. "20000-29999"
                  by default.
                type: string
              avoidBuggyIPs:
                description: AvoidBuggyIPs skips IPv4 addresses that end in .0 or
                  .255.
                type: boolean
              gateways:
                description: |-
                  Gateways are where packets from the pool's addresses go to leave their subnet: at most
                  one address of each family.
                items:
                  type: string
                maxItems: 2
                type: array
              nodeAddresses:
                description: |-
                  NodeAddresses serves on the nodes' own addresses, in place of addresses.
                  Such a pool is used only by Services that ask for it by name.
                properties:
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
                type: object
              probe:
                description: |-
                  Probe, when false, gives addresses out without asking by ARP or NDP whether a host has
                  them: for a network that answers for every address. True by default.
                type: boolean
              replyViaAnnouncer:
                description: |-
                  ReplyViaAnnouncer sends all packets from an address through the node that announces it:
                  for a network that lets only that node send from the address.
                type: boolean
              reservedPorts:
                description: |-
                  ReservedPorts are never handed out. Entries are written as in the ports
                  annotation, such as "25/tcp" or "6000-6063/tcp+udp".
                items:
                  type: string
                type: array
              serviceAllocation:
                description: ServiceAllocation limits the pool to some Services, and
                  ranks it.
                properties:
                  namespaceSelectors:
                    description: NamespaceSelectors adds the namespaces that match
                      any of them.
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
                  namespaces:
                    description: Namespaces may use the pool.
                    items:
                      type: string
                    type: array
                  priority:
                    description: 'Priority ranks the pool: the lowest positive number
                      is tried first, and 0 last.'
                    minimum: 0
                    type: integer
                  serviceSelectors:
                    description: ServiceSelectors limits the pool to Services that
                      match any of them.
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
                type: object
              shareAcrossNamespaces:
                description: ShareAcrossNamespaces lets a sharing key reach across
                  namespaces.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: set exactly one of addresses and nodeAddresses
              rule: (has(self.addresses) && size(self.addresses) > 0) != has(self.nodeAddresses)
          status:
            description: Status says how much of the pool is in use.
            properties:
              assignedIPv4:
                description: AssignedIPv4 is the number of IPv4 addresses that Services
                  hold.
                format: int64
                type: integer
              assignedIPv6:
                description: AssignedIPv6 is the number of IPv6 addresses that Services
                  hold.
                format: int64
                type: integer
              availableIPv4:
                description: AvailableIPv4 is the number of free IPv4 addresses.
                format: int64
                type: integer
              availableIPv6:
                description: AvailableIPv6 is the number of free IPv6 addresses, up
                  to the largest int64.
                format: int64
                type: integer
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
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: l2advertisements.lb-controller.dev
spec:
  group: lb-controller.dev
  names:
    categories:
    - lb-controller
    kind: L2Advertisement
    listKind: L2AdvertisementList
    plural: l2advertisements
    singular: l2advertisement
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.ipAddressPools
      name: Pools
      type: string
    - jsonPath: .spec.interfaces
      name: Interfaces
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: L2Advertisement has one node answer ARP and NDP for each address
          that it covers.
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
            description: Spec says what to announce. Empty means every pool, from
              every node.
            properties:
              interfaces:
                description: Interfaces names the interfaces to answer on. Empty means
                  all.
                items:
                  type: string
                type: array
              ipAddressPoolSelectors:
                description: IPAddressPoolSelectors adds the pools that match any
                  of them.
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
              ipAddressPools:
                description: IPAddressPools names the pools to announce. With no names
                  and no selectors, all are.
                items:
                  type: string
                type: array
              nodeSelectors:
                description: NodeSelectors limits announcing to nodes that match any
                  of them. Empty means all.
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
              preferredNodeSelectors:
                description: 'PreferredNodeSelectors ranks the eligible nodes: the
                  highest sum of weights wins.'
                items:
                  description: PreferredNodeSelector adds weight to the nodes that
                    it matches.
                  properties:
                    preference:
                      description: Preference selects the nodes.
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
                    weight:
                      description: Weight is added to each matching node's score.
                      format: int32
                      maximum: 100
                      minimum: 1
                      type: integer
                  required:
                  - preference
                  - weight
                  type: object
                type: array
              serviceSelectors:
                description: ServiceSelectors limits announcing to Services that match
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
            type: object
          status:
            description: Status says whether the advertisement is in use.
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
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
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
---
# RBAC cannot tell one node's speaker from another's. The token of a pod names its node, so this can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lb-controller-own-node
  labels:
    app.kubernetes.io/name: lb-controller
spec:
  failurePolicy: Fail
  matchConstraints:
    # Our namespace is not named anywhere here, so the policy still holds when kustomize moves the install.
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-node-lease]
    resourceRules:
      - apiGroups: [lb-controller.dev]
        apiVersions: ["*"]
        resources: [speakers, addressprobes/status, traces, traces/status]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        resources: [leases]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-a-speaker
      expression: request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':lb-controller-speaker'
  variables:
    - name: node
      expression: >-
        has(request.userInfo.extra) && 'authentication.kubernetes.io/node-name' in request.userInfo.extra
        ? request.userInfo.extra['authentication.kubernetes.io/node-name'][0] : ''
    - name: own
      expression: "(request.resource.resource == 'leases' ? 'speaker-' : '') + variables.node"
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: A speaker must use the token of its own pod, which names its node.
    - expression: >-
        request.resource.resource == 'traces' ? oldObject.spec.node == variables.node
        : has(request.name) && request.name == variables.own
      reason: Forbidden
      messageExpression: "'The speaker on ' + variables.node + ' may write only its own object, ' + variables.own + '.'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lb-controller-own-node
  labels:
    app.kubernetes.io/name: lb-controller
spec:
  policyName: lb-controller-own-node
  validationActions: [Deny]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "lb-controller"
  namespace: "lb-system"
  labels:
    app.kubernetes.io/name: lb-controller
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "lb-controller-speaker"
  namespace: "lb-system"
  labels:
    app.kubernetes.io/name: lb-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: lb-controller
  name: lb-controller
rules:
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
    - get
    - patch
  - apiGroups:
    - ""
    resources:
    - namespaces
    - nodes
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - services
    verbs:
    - list
    - patch
    - watch
  - apiGroups:
    - ""
    resources:
    - services/status
    verbs:
    - patch
  - apiGroups:
    - discovery.k8s.io
    resources:
    - endpointslices
    verbs:
    - list
    - watch
  - apiGroups:
    - metallb.io
    resources:
    - bfdprofiles
    - bgpadvertisements
    - bgppeers
    - communities
    - ipaddresspools
    - l2advertisements
    verbs:
    - list
    - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: lb-controller
  name: lb-controller-speaker
rules:
  - apiGroups:
    - ""
    resources:
    - nodes
    - pods
    - services
    verbs:
    - list
    - watch
  - apiGroups:
    - cilium.io
    resources:
    - ciliumnodes
    verbs:
    - list
    - watch
  - apiGroups:
    - crd.projectcalico.org
    - projectcalico.org
    resources:
    - blockaffinities
    - ippools
    verbs:
    - list
    - watch
  - apiGroups:
    - discovery.k8s.io
    resources:
    - endpointslices
    verbs:
    - list
    - watch
  - apiGroups:
    - networking.k8s.io
    resources:
    - servicecidrs
    verbs:
    - list
    - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: lb-controller
  name: lb-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lb-controller
subjects:
  - kind: ServiceAccount
    name: lb-controller
    namespace: "lb-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: lb-controller
  name: lb-controller-speaker
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lb-controller-speaker
subjects:
  - kind: ServiceAccount
    name: lb-controller-speaker
    namespace: "lb-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: lb-controller
  name: lb-controller
  namespace: lb-system
rules:
  - apiGroups:
    - ""
    resources:
    - secrets
    verbs:
    - create
    - list
    - watch
  - apiGroups:
    - ""
    resourceNames:
    - lb-controller-config
    resources:
    - secrets
    verbs:
    - update
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - create
    - delete
    - get
    - list
    - update
    - watch
  - apiGroups:
    - lb-controller.dev
    resources:
    - addressprobes
    - loadbalancers
    verbs:
    - create
    - delete
    - list
    - update
    - watch
  - apiGroups:
    - lb-controller.dev
    resources:
    - bfdprofiles
    - bgpadvertisements
    - bgppeers
    - communities
    - ipaddresspools
    - l2advertisements
    - speakers
    verbs:
    - list
    - watch
  - apiGroups:
    - lb-controller.dev
    resources:
    - bfdprofiles/status
    - bgpadvertisements/status
    - bgppeers/status
    - communities/status
    - ipaddresspools/status
    - l2advertisements/status
    verbs:
    - patch
  - apiGroups:
    - lb-controller.dev
    resources:
    - loadbalancers/status
    verbs:
    - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: lb-controller
  name: lb-controller-speaker
  namespace: lb-system
rules:
  - apiGroups:
    - ""
    resources:
    - secrets
    verbs:
    - list
    - watch
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - create
    - get
    - update
  - apiGroups:
    - lb-controller.dev
    resources:
    - addressprobes
    verbs:
    - list
    - watch
  - apiGroups:
    - lb-controller.dev
    resources:
    - addressprobes/status
    - traces/status
    verbs:
    - update
  - apiGroups:
    - lb-controller.dev
    resources:
    - loadbalancers
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - lb-controller.dev
    resources:
    - speakers
    verbs:
    - create
    - get
    - list
    - update
    - watch
  - apiGroups:
    - lb-controller.dev
    resources:
    - traces
    verbs:
    - delete
    - list
    - watch
  - apiGroups:
    - security.openshift.io
    resourceNames:
    - privileged
    resources:
    - securitycontextconstraints
    verbs:
    - use
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: lb-controller
  name: lb-controller
  namespace: lb-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: lb-controller
subjects:
  - kind: ServiceAccount
    name: lb-controller
    namespace: "lb-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: lb-controller
  name: lb-controller-speaker
  namespace: lb-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: lb-controller-speaker
subjects:
  - kind: ServiceAccount
    name: lb-controller-speaker
    namespace: "lb-system"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "lb-controller"
  namespace: "lb-system"
  labels:
    app.kubernetes.io/name: lb-controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: lb-controller
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/name: lb-controller
    spec:
      serviceAccountName: lb-controller
      enableServiceLinks: false
      priorityClassName: "system-cluster-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/master
          operator: Exists
        - key: node-role.kubernetes.io/etcd
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: lb-controller
                    app.kubernetes.io/component: controller
                # Replicas that a rollout is about to remove must not push the new ones together.
                matchLabelKeys: [pod-template-hash]
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: "localhost/lb-controller:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --namespace=$(POD_NAMESPACE)
            - --log-level=info
            - "--metallb-namespace=metallb-system"
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: metrics
              containerPort: 7958
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "lb-controller-speaker"
  namespace: "lb-system"
  labels:
    app.kubernetes.io/name: lb-controller
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: lb-controller
      app.kubernetes.io/component: speaker
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # No surge: a node has room for one speaker.
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/component: speaker
        app.kubernetes.io/name: lb-controller
    spec:
      hostNetwork: true
      serviceAccountName: lb-controller-speaker
      terminationGracePeriodSeconds: 10
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      volumes:
        - name: bpffs
          hostPath:
            path: "/sys/fs/bpf"
      containers:
        - name: speaker
          image: "localhost/lb-controller:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - speaker
            - --node-name=$(NODE_NAME)
            - --metrics-address=:7957
            - --namespace=$(POD_NAMESPACE)
            - --log-level=info
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 7957
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, NET_RAW, BPF]
          # Not under /sys, where the runtime's AppArmor profile forbids writing.
          volumeMounts:
            - name: bpffs
              mountPath: /run/lb-controller/bpffs
          terminationMessagePolicy: FallbackToLogsOnError
