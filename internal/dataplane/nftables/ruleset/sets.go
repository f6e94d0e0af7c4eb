package ruleset

import "github.com/google/nftables"

// set identifies one of the sets and maps.
type set uint8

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
	direction
)

// layout describes a set. Whoever changes one must rename it, so that an upgrade fills the new
// set while the old one serves. In these names a "group" is a pod set.
type layout struct {
	name     string
	key      key
	value    column
	interval bool
	// learned, for one that packets fill, is the most entries that it takes.
	learned uint32
	// counts is true if those entries are counters. They have no timeout.
	counts bool
	// fixed is true if the speaker adds the entries in the packets' place. The kernel then takes a table that cannot grow, which is quicker.
	fixed bool
}

type key []column

// layouts is indexed by set.
var layouts []layout

func define(l layout) set {
	layouts = append(layouts, l)
	return set(len(layouts) - 1)
}

var (
	addresses           = define(layout{name: "addresses", key: key{address}})
	poolAddresses       = define(layout{name: "pool-addresses", key: key{address}})
	virtual             = define(layout{name: "virtual-addresses", key: key{address}})
	listeners           = definePortMaps("listener")
	proxied             = define(layout{name: "proxied", key: key{address, protocol, port}})
	proxiedServices     = define(layout{name: "proxied-services", key: key{address, protocol, port}, value: podSet})
	restrictedAddresses = define(layout{name: "restricted-addresses", key: key{address}})
	sharedPods          = define(layout{name: "shared-pod-protocols", key: key{address, address, protocol}})
	sharedAddresses     = define(layout{name: "shared-addresses", key: key{address}})
	sharedDirectPods    = define(layout{name: "shared-direct-pods", key: key{address}})
	egressPods          = define(layout{name: "egress-pods", key: key{address}})
	blockedPods         = define(layout{name: "blocked-pods", key: key{address}})
	awaitingPod         = define(layout{name: "awaiting-pod", key: key{etherType}})
	probes              = define(layout{name: "probes", key: key{address, port, address}, interval: true})
	restricted          = define(layout{name: "source-lists", key: key{address, podSet}, value: sourceList})
	sources             = define(layout{name: "source-blocks", key: key{sourceList, address, address}})
	hasInsidePodSet     = define(layout{name: "has-inside-group", key: key{address, podSet}})
	insidePodSets       = define(layout{name: "inside-groups", key: key{address, podSet}, value: podSet})
	members             = define(layout{name: "members", key: key{podSet, address}})
	near                = define(layout{name: "near", key: key{podSet, address}})
	spread              = define(layout{name: "spread", key: key{podSet}})
	buckets             = define(layout{name: "bucket-owners", key: key{podSet, address}, value: address})
	serving             = define(layout{name: "serving", key: key{podSet}})
	defaults            = define(layout{name: "defaults", key: key{podSet}, value: address})
	clients             = define(layout{name: "clients", key: key{podSet, address}, value: address, learned: maxClients})
	shifting            = define(layout{name: "shifting", key: key{podSet, protocol}})
	targets             = define(layout{name: "targets", key: key{podSet, protocol, port}, value: port})
	podTargets          = define(layout{name: "pod-targets", key: key{podSet, address, protocol, port}, value: port})
	identified          = define(layout{name: "identified", key: key{address}})
	identities          = definePortMaps("identity")
	spans               = define(layout{name: "spans", key: key{span, port}, interval: true})
	refreshed           = define(layout{name: "recent-refreshed", key: key{address, address, protocol, port}, learned: maxRecent})
	sourcePorts         = define(layout{name: "source-ports", key: key{address, protocol, port}, value: port})
	rangeSourcePorts    = define(layout{name: "range-source-ports", key: key{podSet, protocol, port}, value: port})
	sourceAddresses     = define(layout{name: "source-addresses", key: key{address, podSet}, value: address})
	ownSlices           = define(layout{name: "slice-blocks", key: key{address, address, port, port}})
	localPods           = define(layout{name: "local-pods", key: key{address}})
	inside              = define(layout{name: "inside", key: key{address}, interval: true})
	self                = define(layout{name: "node-address", key: key{protocol}, value: address})
	restored            = define(layout{name: "restored", key: key{etherType, etherType}})
)

const (
	// maxClients bounds the client memory of one family. Clients beyond it are served by the hash alone.
	maxClients = 1 << 17
	// maxRecent bounds the notes of which clients were just refreshed. Packets beyond it refresh theirs again.
	maxRecent = 1 << 16
)

// portMaps lead from an address and a port to a pod set. See Form.
type portMaps struct{ ports, spans, spanPodSets, hasBlocks, blocks, edges, whole set }

func definePortMaps(name string) portMaps {
	return portMaps{
		ports:       define(layout{name: name + "-ports", key: key{address, protocol, port}, value: podSet}),
		spans:       define(layout{name: name + "-spans", key: key{address, protocol}, value: span}),
		spanPodSets: define(layout{name: name + "-span-groups", key: key{address, protocol}, value: podSet}),
		hasBlocks:   define(layout{name: name + "-has-blocks", key: key{address, protocol}}),
		blocks:      define(layout{name: name + "-blocks", key: key{port, address, protocol}, value: podSet}),
		edges:       define(layout{name: name + "-edges", key: key{address, protocol, port}, value: podSet}),
		whole:       define(layout{name: name + "-whole", key: key{address}, value: podSet}),
	}
}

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
	for s := range set(len(layouts)) {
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
	case direction:
		return nftables.TypeCTDir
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
		out.Dynamic, out.Counter, out.HasTimeout, out.Size = !l.fixed, l.fixed, !l.counts, l.learned
	}
	return out
}
