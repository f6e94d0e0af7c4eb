package ruleset

import (
	"github.com/google/nftables"
)

// set identifies one of the sets and maps. Each family's table has them all.
type set uint8

const (
	addresses set = iota
	poolAddresses
	stateless
	listenerPorts
	listenerRanges
	listenerWhole
	listenerSpans
	listenerSpanGroups
	proxied
	probes
	restricted
	allowed
	insideGroups
	members
	near
	spread
	buckets
	defaults
	clients
	targets
	podTargets
	identified
	identityPorts
	identityRanges
	identityWhole
	identitySpans
	identitySpanGroups
	spans
	recentIn
	recentShifted
	recentOut
	refreshed
	sourcePorts
	sourceAddresses
	ownSlices
	localPods
	inside
	self
	setCount
)

// column is one part of a key, or a value.
type column uint8

const (
	none column = iota
	address
	protocol
	port
	group
	span
	bucket
	ipFamily
)

// layout describes a set. Whoever changes one must rename it, so that an upgrade fills the new
// set while the old one serves.
type layout struct {
	name     string
	key      []column
	value    column
	interval bool
	// learned, for a map that packets fill, is the most entries that it takes.
	learned uint32
}

var layouts = [setCount]layout{
	addresses:          {name: "addresses", key: []column{address}},
	poolAddresses:      {name: "pool-addresses", key: []column{address}},
	stateless:          {name: "stateless", key: []column{address}},
	listenerPorts:      {name: "listener-ports", key: []column{address, protocol, port}, value: group},
	listenerRanges:     {name: "listener-ranges", key: []column{address, protocol, port}, value: group, interval: true},
	listenerWhole:      {name: "listener-whole", key: []column{address}, value: group},
	listenerSpans:      {name: "listener-spans", key: []column{address, protocol}, value: span},
	listenerSpanGroups: {name: "listener-span-groups", key: []column{address, protocol}, value: group},
	proxied:            {name: "proxied", key: []column{address, protocol, port}},
	probes:             {name: "probes", key: []column{address, port, address}, interval: true},
	restricted:         {name: "restricted", key: []column{address, group}},
	allowed:            {name: "allowed", key: []column{address, group, address}, interval: true},
	insideGroups:       {name: "inside-groups", key: []column{address, group}, value: group},
	members:            {name: "members", key: []column{group, address}},
	near:               {name: "near", key: []column{group, address}},
	spread:             {name: "spread", key: []column{group}},
	buckets:            {name: "buckets", key: []column{group, bucket}, value: address},
	defaults:           {name: "defaults", key: []column{group}, value: address},
	clients:            {name: "clients", key: []column{group, address}, value: address, learned: maxClients},
	targets:            {name: "targets", key: []column{group, protocol, port}, value: port},
	podTargets:         {name: "pod-targets", key: []column{group, address, protocol, port}, value: port},
	identified:         {name: "identified", key: []column{address}},
	identityPorts:      {name: "identity-ports", key: []column{address, protocol, port}, value: group},
	identityRanges:     {name: "identity-ranges", key: []column{address, protocol, port}, value: group, interval: true},
	identityWhole:      {name: "identity-whole", key: []column{address}, value: group},
	identitySpans:      {name: "identity-spans", key: []column{address, protocol}, value: span},
	identitySpanGroups: {name: "identity-span-groups", key: []column{address, protocol}, value: group},
	spans:              {name: "spans", key: []column{span, port}, interval: true},
	recentIn:           {name: "recent-in", key: []column{address, address, protocol, port}, value: group, learned: maxRecent},
	recentShifted:      {name: "recent-shifted", key: []column{address, address, protocol, port}, value: group, learned: maxRecent},
	recentOut:          {name: "recent-out", key: []column{address, address, protocol, port}, value: group, learned: maxRecent},
	refreshed:          {name: "recent-refreshes", key: []column{address, address, protocol, port}, value: group, learned: maxRecent},
	sourcePorts:        {name: "source-ports", key: []column{address, protocol, port}, value: port},
	sourceAddresses:    {name: "source-addresses", key: []column{address, group}, value: address},
	ownSlices:          {name: "slices", key: []column{address, address, port}, interval: true},
	localPods:          {name: "local-pods", key: []column{address}},
	inside:             {name: "inside", key: []column{address}, interval: true},
	self:               {name: "own-address", key: []column{ipFamily}, value: address},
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
	rangesMap
	wholeMap
	spansMap
	spanGroupsMap
)

// family is an IP family, and with it one table.
type family uint8

const (
	ipv4 family = iota
	ipv6
)

// choose picks the family's one of two values.
func choose[T any](f family, forIPv4, forIPv6 T) T {
	if f == ipv6 {
		return forIPv6
	}
	return forIPv4
}

func (f family) table() *nftables.Table {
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
	case group, span:
		return nftables.TypeClassID
	case ipFamily:
		return nftables.TypeNFProto
	case bucket:
		return nftables.TypeMark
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
