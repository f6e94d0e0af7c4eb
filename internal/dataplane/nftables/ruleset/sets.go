package ruleset

import (
	"github.com/google/nftables"
)

// set identifies one of the sets and maps.
type set uint8

const (
	addresses set = iota
	poolAddresses
	virtual
	stateless
	listenerPorts
	listenerBlocks
	listenerEdges
	listenerWhole
	listenerSpans
	listenerSpanPodSets
	listenerHasBlocks
	proxied
	probes
	restricted
	sources
	hasInsidePodSet
	insidePodSets
	members
	near
	spread
	buckets
	serving
	defaults
	clients
	shifting
	targets
	podTargets
	identified
	identityPorts
	identityBlocks
	identityEdges
	identityWhole
	identitySpans
	identitySpanPodSets
	identityHasBlocks
	spans
	recentIn
	recentShifted
	recentOut
	recentPodSets
	refreshed
	sourcePorts
	rangeSourcePorts
	sourceAddresses
	ownSlices
	localPods
	inside
	self
	restored
	setCount
)

// column is one part of a key, or a value.
type column uint8

const (
	none column = iota
	address
	protocol
	port
	podSet
	span
	sourceList
	etherType
)

// layout describes a set. Whoever changes one must rename it, so that an upgrade fills the new
// set while the old one serves.
type layout struct {
	name     string
	key      []column
	value    column
	interval bool
	// learned, for one that packets fill, is the most entries that it takes.
	learned uint32
}

var layouts = [setCount]layout{
	addresses:           {name: "addresses", key: []column{address}},
	poolAddresses:       {name: "pool-addresses", key: []column{address}},
	virtual:             {name: "virtual-addresses", key: []column{address}},
	stateless:           {name: "stateless", key: []column{address}},
	listenerPorts:       {name: "listener-ports", key: []column{address, protocol, port}, value: podSet},
	listenerBlocks:      {name: "listener-blocks", key: []column{port, address, protocol}, value: podSet},
	listenerEdges:       {name: "listener-edges", key: []column{address, protocol, port}, value: podSet},
	listenerHasBlocks:   {name: "listener-has-blocks", key: []column{address, protocol}},
	listenerWhole:       {name: "listener-whole", key: []column{address}, value: podSet},
	listenerSpans:       {name: "listener-spans", key: []column{address, protocol}, value: span},
	listenerSpanPodSets: {name: "listener-span-groups", key: []column{address, protocol}, value: podSet},
	proxied:             {name: "proxied", key: []column{address, protocol, port}},
	probes:              {name: "probes", key: []column{address, port, address}, interval: true},
	restricted:          {name: "source-lists", key: []column{address, podSet}, value: sourceList},
	sources:             {name: "source-blocks", key: []column{sourceList, address, address}},
	hasInsidePodSet:     {name: "has-inside-group", key: []column{address, podSet}},
	insidePodSets:       {name: "inside-groups", key: []column{address, podSet}, value: podSet},
	members:             {name: "members", key: []column{podSet, address}},
	near:                {name: "near", key: []column{podSet, address}},
	spread:              {name: "spread", key: []column{podSet}},
	buckets:             {name: "bucket-owners", key: []column{podSet, address}, value: address},
	serving:             {name: "serving", key: []column{podSet}},
	defaults:            {name: "defaults", key: []column{podSet}, value: address},
	clients:             {name: "clients", key: []column{podSet, address}, value: address, learned: maxClients},
	shifting:            {name: "shifting", key: []column{podSet, protocol}},
	targets:             {name: "targets", key: []column{podSet, protocol, port}, value: port},
	podTargets:          {name: "pod-targets", key: []column{podSet, address, protocol, port}, value: port},
	identified:          {name: "identified", key: []column{address}},
	identityPorts:       {name: "identity-ports", key: []column{address, protocol, port}, value: podSet},
	identityBlocks:      {name: "identity-blocks", key: []column{port, address, protocol}, value: podSet},
	identityEdges:       {name: "identity-edges", key: []column{address, protocol, port}, value: podSet},
	identityHasBlocks:   {name: "identity-has-blocks", key: []column{address, protocol}},
	identityWhole:       {name: "identity-whole", key: []column{address}, value: podSet},
	identitySpans:       {name: "identity-spans", key: []column{address, protocol}, value: span},
	identitySpanPodSets: {name: "identity-span-groups", key: []column{address, protocol}, value: podSet},
	spans:               {name: "spans", key: []column{span, port}, interval: true},
	recentIn:            {name: "recent-clients", key: []column{address, address, protocol, port}, learned: maxRecent},
	recentShifted:       {name: "recent-shifted-clients", key: []column{address, address, protocol, port}, learned: maxRecent},
	recentOut:           {name: "recent-peers", key: []column{address, address, protocol, port}, learned: maxRecent},
	recentPodSets:       {name: "recent-groups", key: []column{protocol, port, address}, value: podSet, learned: maxRecent},
	refreshed:           {name: "recent-refreshed", key: []column{address, address, protocol, port}, learned: maxRecent},
	sourcePorts:         {name: "source-ports", key: []column{address, protocol, port}, value: port},
	rangeSourcePorts:    {name: "range-source-ports", key: []column{podSet, protocol, port}, value: port},
	sourceAddresses:     {name: "source-addresses", key: []column{address, podSet}, value: address},
	ownSlices:           {name: "slice-blocks", key: []column{address, address, port, port}},
	localPods:           {name: "local-pods", key: []column{address}},
	inside:              {name: "inside", key: []column{address}, interval: true},
	self:                {name: "node-address", key: []column{protocol}, value: address},
	restored:            {name: "restored", key: []column{etherType, etherType}},
}

const (
	// maxClients bounds the client memory of one family. Clients beyond it are served by the hash alone.
	maxClients = 1 << 17
	// maxRecent bounds the verdicts that are kept for a second. Packets beyond it take the long way.
	maxRecent = 1 << 16
)

// The maps of the listeners, and those of the identities, follow each other in this order.
const (
	portsMap set = iota
	blocksMap
	edgesMap
	wholeMap
	spansMap
	spanPodSetsMap
	hasBlocksSet
)

// family is an IP family or ARP, and with it one table.
type family uint8

const (
	ipv4 family = iota
	ipv6
	arp
	familyCount
)

// sets lists what the family's table has.
func (f family) sets() (all []set) {
	if f == arp {
		return []set{virtual, restored}
	}
	for s := range setCount {
		all = append(all, s)
	}
	return all
}

// choose picks the family's one of two values. ARP goes with IPv4.
func choose[T any](f family, forIPv4, forIPv6 T) T {
	if f == ipv6 {
		return forIPv6
	}
	return forIPv4
}

func (f family) table() *nftables.Table {
	if f == arp {
		return &nftables.Table{Name: TableName, Family: nftables.TableFamilyARP}
	}
	return &nftables.Table{Name: TableName, Family: choose(f, nftables.TableFamilyIPv4, nftables.TableFamilyIPv6)}
}

func (f family) datatype(c column) nftables.SetDatatype {
	switch c {
	case address:
		return choose(f, nftables.TypeIPAddr, nftables.TypeIP6Addr)
	case protocol:
		return nftables.TypeInetProto
	case port:
		return nftables.TypeInetService
	case podSet, span, sourceList:
		return nftables.TypeClassID
	case etherType:
		return nftables.TypeEtherType
	}
	return nftables.TypeInvalid
}

// keySize is the length of a key in bytes. Each column of a concatenation fills whole registers.
func (f family) keySize(s set) (size int) {
	key := layouts[s].key
	if len(key) == 1 {
		return int(f.datatype(key[0]).Bytes)
	}
	for _, c := range key {
		size += int(f.datatype(c).Bytes+3) &^ 3
	}
	return size
}

func (f family) set(s set) *nftables.Set {
	l := layouts[s]
	out := &nftables.Set{
		Table: f.table(), Name: l.name, KeyType: f.datatype(l.key[0]),
		IsMap: l.value != none, DataType: f.datatype(l.value), Interval: l.interval,
	}
	if len(l.key) > 1 {
		var types []nftables.SetDatatype
		for _, c := range l.key {
			types = append(types, f.datatype(c))
		}
		out.KeyType, out.Concatenation = nftables.MustConcatSetType(types...), l.interval
	}
	if l.learned > 0 {
		out.Dynamic, out.HasTimeout, out.Size = true, true, l.learned
	}
	return out
}
