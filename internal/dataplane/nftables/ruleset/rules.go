package ruleset

import (
	"encoding/binary"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
)

// Hook priorities. Defragmentation is at -400, conntrack at -200, and kube-proxy and the CNI
// translate at -100 and 100. In nftables mode kube-proxy filters at -110.
const (
	beforeConntrack   = -310
	afterConntrack    = -190
	beforeProxyFilter = -115
	beforeProxy       = -105
	afterProxy        = -90
	beforeCNI         = 95
	afterCNI          = 110
)

var (
	currentPodSet = meta(expr.MetaKeyPRIORITY, 4)
	l4protocol    = meta(expr.MetaKeyL4PROTO, 1)
	ctState       = tracked(expr.CtKeySTATE, 0, 4)
	ctStatus      = tracked(expr.CtKeySTATUS, 0, 4)
	ctDirection   = tracked(expr.CtKeyDIRECTION, 0, 1)
	tcpFlags      = transport(13, 1, checksum{})
	icmpType      = transport(0, 1, checksum{})

	noPodSet = currentPodSet.is(native(0)...)
	// clearPodSet must be on every way out of the rules that has looked a pod set up.
	clearPodSet = currentPodSet.becomes(constant(native(0)...))
)

func podSetIs(flag PodSet) clause    { return currentPodSet.hasAny(uint32(flag)) }
func podSetIsNot(flag PodSet) clause { return currentPodSet.hasNone(uint32(flag)) }

// side is one end of a packet or flow.
type side struct {
	addr, protocol, port field
	// sctpPort is how the port of an SCTP packet is written.
	sctpPort field
	// ofFlow is true for a side of a conntrack entry.
	ofFlow bool
}

var withPorts = []uint8{unix.IPPROTO_UDP, unix.IPPROTO_TCP, unix.IPPROTO_SCTP}

// byPort adds a rule that reads the side's port. nft gives a flow's port a type only in a rule for one protocol.
func (s side) byPort(c *chain, clauses ...clause) {
	if !s.ofFlow {
		c.rule(clauses...)
		return
	}
	for _, protocol := range withPorts {
		c.rule(s.protocol.is(protocol), slices.Concat(clauses...))
	}
}

// setPort adds the rules that change the port of a packet's side, and return from the chain.
func (s side) setPort(c *chain, to field) {
	c.rule(l4protocol.isNot(unix.IPPROTO_SCTP), s.port.becomes(to), back)
	c.rule(l4protocol.is(unix.IPPROTO_SCTP), s.sctpPort.becomes(to), back)
}

// program is the chains of one family's table.
type program struct {
	family
	chains              []*chain
	hooksBySet          map[set]*chain
	source, destination side
	inbound, outbound   way
}

func newProgram(f family) *program {
	p := &program{family: f, hooksBySet: map[set]*chain{}}
	if f == arp {
		p.arpRules()
		return p
	}
	p.source, p.destination = p.packetSide(choose[uint32](f, 12, 8), 0), p.packetSide(choose[uint32](f, 16, 24), 2)
	p.inbound, p.outbound = p.way("inbound", expr.CtDirOriginal, expr.CtDirReply), p.way("outbound", expr.CtDirReply, expr.CtDirOriginal)
	p.natRules()
	p.streamRules()
	return p
}

func (p *program) addressSize() uint32 { return choose[uint32](p.family, 4, 16) }

func (p *program) packetSide(addressOffset, portOffset uint32) side {
	sctpPort := transport(portOffset, 2, checksum{kind: checksumSCTP, offset: 8})
	// IPv6 has no header checksum.
	addressSum := choose(p.family, checksum{expr.CsumTypeInet, 10, fixesTransportSums}, checksum{flags: fixesTransportSums})
	return side{
		addr:     payload(expr.PayloadBaseNetworkHeader, addressOffset, p.addressSize(), addressSum),
		protocol: l4protocol,
		port:     transport(portOffset, 2, checksum{flags: fixesTransportSums}),
		sctpPort: sctpPort,
	}
}

// flowSide is the destination of one direction of the packet's conntrack entry, with that direction's source.
func (p *program) flowSide(direction uint32) (destination side, source field) {
	return side{
		addr:     tracked(choose(p.family, expr.CtKeyDSTIP, expr.CtKeyDSTIP6), direction, p.addressSize()),
		protocol: tracked(expr.CtKeyPROTOCOL, 0, 1),
		port:     tracked(expr.CtKeyPROTODST, direction, 2),
		ofFlow:   true,
	}, tracked(choose(p.family, expr.CtKeySRCIP, expr.CtKeySRCIP6), direction, p.addressSize())
}

// way is the ends of a flow that a client has begun, or of one that a pod has.
type way struct {
	name                    string
	service                 side
	client, clientPort, pod field
}

func (p *program) way(name string, fromClient, fromPod uint32) way {
	service, client := p.flowSide(fromClient)
	_, pod := p.flowSide(fromPod)
	return way{name, service, client, tracked(expr.CtKeyPROTOSRC, fromClient, 2), pod}
}

// isProbePort tests for the source port of a trace's probe, which must leave its client's memory alone.
func isProbePort(port field) clause {
	bound := func(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }
	return append(port.load(keyRegister), &expr.Range{
		Op: expr.CmpOpEq, Register: keyRegister, FromData: bound(dataplane.ProbePorts.First), ToData: bound(dataplane.ProbePorts.Last),
	})
}

// chain returns the chain of that name. The first call has fill write its rules.
func (p *program) chain(name string, fill func(*chain)) *chain {
	if i := slices.IndexFunc(p.chains, func(c *chain) bool { return c.Name == name }); i >= 0 {
		return p.chains[i]
	}
	c := &chain{Chain: &nftables.Chain{Table: p.table(), Name: name}}
	p.chains = append(p.chains, c)
	fill(c)
	return c
}

func (p *program) hook(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority) *chain {
	return p.chain(name, func(c *chain) {
		policy := nftables.ChainPolicyAccept
		c.Type, c.Hooknum, c.Priority, c.Policy = kind, hook, &priority, &policy
	})
}

// find looks a side up in the listeners or the identities, and sets the pod set, or 0.
func (p *program) find(name string, maps portMaps, s side) clause {
	return jump(p.chain(name, func(c *chain) {
		s.byPort(c, currentPodSet.becomes(maps.ports.at(s.addr, s.protocol, s.port)), back)
		s.byPort(c, currentPodSet.becomes(maps.spans.at(s.addr, s.protocol)), spans.has(currentPodSet, s.port),
			currentPodSet.becomes(maps.spanPodSets.at(s.addr, s.protocol)), back)
		rest := func(c *chain) { c.rule(currentPodSet.becomes(maps.whole.at(s.addr)), back).rule(clearPodSet) }
		c.rule(maps.hasBlocks.has(s.addr, s.protocol), goTo(p.chain(name+"-block", func(c *chain) {
			for middle := range s.port.middles {
				s.byPort(c, currentPodSet.becomes(maps.blocks.at(middle, s.addr, s.protocol)), back)
			}
			s.byPort(c, currentPodSet.becomes(maps.edges.at(s.addr, s.protocol, s.port)), back)
			rest(c)
		})))
		rest(c)
	}))
}

// ifOwnSlice jumps to a chain that does then, if a UDP port of a Service address leads to this local pod alone.
func (p *program) ifOwnSlice(name string, service field, pod side, then ...clause) clause {
	return append(l4protocol.is(unix.IPPROTO_UDP), jump(p.chain(name, func(c *chain) {
		for low, high := range pod.port.blocks {
			c.rule(ownSlices.has(service, pod.addr, low, high), slices.Concat(then...))
		}
	}))...)
}

// useInsidePodSet lets clients in the cluster reach every pod of a Service whose policy is Local.
func (p *program) useInsidePodSet(name string, service, client field) clause {
	return append(hasInsidePodSet.has(service, currentPodSet), jump(p.chain(name, func(c *chain) {
		for _, s := range []set{inside, localPods} {
			c.rule(s.has(client), currentPodSet.becomes(insidePodSets.at(service, currentPodSet)), back)
		}
	}))...)
}
