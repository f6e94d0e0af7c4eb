package capabilities

// Profile is the facts about one kind of load balancer. Get one from a Matrix. It is immutable.
type Profile struct {
	facts *facts
	// matrix holds the profiles that a rejection may point to.
	matrix Matrix
}

// Name is the profile's name, such as "aws-nlb".
func (p Profile) Name() string { return p.get().name }

// Title is the product's name.
func (p Profile) Title() string { return p.get().title }

// Driver names the provider of lb-controller that builds this profile's plans. It is empty if none does.
func (p Profile) Driver() string { return p.get().driver }

// KeepsAddresses reports whether a new balancer can have an IP address that the Service had before.
func (p Profile) KeepsAddresses() bool { return bool(p.get().staticAddress.value) }

// Facts lists what the profile states.
func (p Profile) Facts() []Fact {
	var list []Fact
	for _, field := range p.get().fields() {
		if text, e := field.fact.describe(); e.key != "" {
			list = append(list, Fact{
				Key: field.key, Meaning: field.meaning, Value: text,
				Source: e.source, Note: e.note, Inferred: e.inferred, Unverified: e.unverified,
			})
		}
	}
	return list
}

// get makes the zero Profile one that carries nothing.
func (p Profile) get() *facts {
	if p.facts == nil {
		return newFacts("an empty profile")
	}
	return p.facts
}

// facts is a profile's content. The table in fields says what each fact means.
type facts struct {
	name, title, driver string
	// part is the provider's word for a part.
	part string

	protocols, wholeAddress fact[protocolList]
	samePort                fact[samePortRule]
	ranges                  fact[rangeRule]
	reservedPorts           fact[portList]
	families                fact[stackList]
	internal                fact[internalRule]

	maxListeners, maxParts, maxRanges                    fact[limit]
	tlsAnnotations, internalAnnotations, internalClasses fact[annotationList]
	annotations                                          []annotationGroup

	mixedProtocols, allPorts, sharedAddress, passthrough, duplicateTargetPorts fact[flag]
	sourceRanges, affinity, staticAddress, pools                               fact[flag]
	familiesShareListeners, udpOnIPv6, localBeyondTCP, uniqueNodePorts         fact[flag]
	hairpin, plainProbes                                                       fact[flag]
}

// newFacts gives the values of the facts that a profile does not state.
func newFacts(name string) *facts {
	f := &facts{name: name, title: name, part: "load balancer"}
	f.samePort.value = twoListeners
	f.ranges.value = portByPort
	f.families.value = stackList{IPv4}
	f.internal.value = neverInternal
	f.duplicateTargetPorts.value = true
	f.udpOnIPv6.value = true
	f.localBeyondTCP.value = true
	f.hairpin.value = true
	f.plainProbes.value = true
	return f
}

type field struct {
	key     string
	fact    anyFact
	meaning string
}

func (f *facts) fields() []field {
	return []field{
		{"protocols", &f.protocols, "The protocols that a listener can have."},
		{"mixedProtocols", &f.mixedProtocols, "Whether one part can have listeners of several protocols."},
		{"samePort", &f.samePort, "What one port number on two protocols takes: twoListeners, oneListener (TCP with UDP), or separateParts."},
		{"ranges", &f.ranges, "What a range takes: a listener for each port (portByPort), oneListener, or onePart."},
		{"allPorts", &f.allPorts, "Whether one listener can take every port of a protocol."},
		{"wholeAddress", &f.wholeAddress, "The protocols with ports that a part for the whole address carries, if there is such a part."},
		{"maxListeners", &f.maxListeners, "The most listeners in one part."},
		{"maxParts", &f.maxParts, "The most parts for one Service and IP family."},
		{"maxRanges", &f.maxRanges, "The most parts that are ranges of one protocol."},
		{"familiesShareListeners", &f.familiesShareListeners, "Whether a dual-stack Service's listeners count twice against maxListeners."},
		{"sharedAddress", &f.sharedAddress, "Whether a Service's parts share one address. If not, a split needs allow-split."},
		{"passthrough", &f.passthrough, "Whether nodes see the Service's own address and port. If not, the provider remaps to node ports."},
		{"duplicateTargetPorts", &f.duplicateTargetPorts, "Whether two ports can have one targetPort."},
		{"uniqueNodePorts", &f.uniqueNodePorts, "Whether listeners need different node ports even on different protocols."},
		{"reservedPorts", &f.reservedPorts, "The ports that a listener cannot have."},
		{"families", &f.families, "The IP families that can be served alone, and DualStack for both at once."},
		{"udpOnIPv6", &f.udpOnIPv6, "Whether UDP works when the Service has IPv6."},
		{"sourceRanges", &f.sourceRanges, "Whether a firewall can enforce loadBalancerSourceRanges, and close what a widened part opens."},
		{"affinity", &f.affinity, "Whether sessionAffinity: ClientIP works."},
		{"localBeyondTCP", &f.localBeyondTCP, "Whether externalTrafficPolicy: Local works for UDP and SCTP."},
		{"hairpin", &f.hairpin, "Whether a node that an internal balancer sends to itself gets an answer while it sees the client's address."},
		{"plainProbes", &f.plainProbes, "Whether health checks go without the header when the PROXY protocol is on."},
		{"staticAddress", &f.staticAddress, "Whether a Service can ask for its address."},
		{"internal", &f.internal, "Whether the balancer is internal: never, optional or always."},
		{"pools", &f.pools, "Whether addresses come from IPAddressPools, which auto ports, sharing keys, node addresses, egress and an address for each pod need."},
		{"tlsAnnotations", &f.tlsAnnotations, "The cloud's own annotations that ask for TLS termination. A Service with one is rejected."},
		{"internalAnnotations", &f.internalAnnotations, "The cloud's own annotations that ask for an internal balancer. A Service with one is rejected unless it also has ours."},
		{"internalClasses", &f.internalClasses, "The loadBalancerClasses of the cloud's own controllers whose balancers are internal unless an annotation says public."},
	}
}
