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
