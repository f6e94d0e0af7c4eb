package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func readPool(o *object) Pool {
	spec := decode[v1beta1.IPAddressPoolSpec](o)
	p := Pool{
		Pool: allocator.Pool{
			Name:                  o.Name,
			NodeAddresses:         spec.NodeAddresses != nil,
			OnRequest:             spec.AutoAssign != nil && !*spec.AutoAssign,
			AvoidBuggyIPs:         spec.AvoidBuggyIPs,
			Audience:              readAudience(o, spec.ServiceAllocation),
			ReservedPorts:         readReservedPorts(o, spec.ReservedPorts),
			ShareAcrossNamespaces: spec.ShareAcrossNamespaces || o.MetalLB,
			ForbidEgress:          spec.AllowEgress != nil && !*spec.AllowEgress,
		},
		ReplyViaAnnouncer: spec.ReplyViaAnnouncer,
		Labels:            o.source.GetLabels(),
		SkipProbe:         spec.Probe != nil && !*spec.Probe,
		Nodes:             spec.NodeAddresses,
	}
	switch {
	case len(spec.Addresses) == 0 && p.Nodes == nil:
		o.fail("The pool has no addresses. Set addresses or nodeAddresses.")
	case len(spec.Addresses) > 0 && p.Nodes != nil:
		o.fail("The pool has both addresses and nodeAddresses. Make two pools of it.")
	case p.Nodes != nil:
		p.Nodes.Type = cmp.Or(p.Nodes.Type, corev1.NodeInternalIP)
		if p.Nodes.Type != corev1.NodeInternalIP && p.Nodes.Type != corev1.NodeExternalIP {
			o.fail("nodeAddresses.type is %q. Write InternalIP or ExternalIP.", p.Nodes.Type)
		}
		o.selectors("nodeAddresses.nodeSelectors", p.Nodes.NodeSelectors)
	}
	p.Ranges = readRanges(o, spec.Addresses)
	p.Gateways = readGateways(o, spec.Gateways, p)
	if p.Nodes != nil && p.ReplyViaAnnouncer {
		o.warn("replyViaAnnouncer has no effect: on node addresses, replies always leave from the node that has the address. Remove it.")
	}
	if spec.AutoPorts != "" {
		var err error
		if p.AutoPorts, err = ports.ParseRange(spec.AutoPorts); err != nil {
			o.fail("autoPorts: %v", err)
		}
	}
	return p
}

// readGateways takes one outside the pool's subnet too, such as fe80::1: only a node can tell whether it is on a link.
func readGateways(o *object, entries []string, p Pool) (gateways []netip.Addr) {
	for _, entry := range entries {
		gateway, ok := parseAddr(entry)
		switch {
		case p.Nodes != nil:
			o.fail("gateways: packets from node addresses follow the nodes' own routes. Remove gateways, or use a pool with addresses of its own.")
		case strings.Contains(entry, "$") || strings.Contains(entry, "{{"):
			o.fail("gateways: %q is an unsubstituted variable. Substitute it before applying the file, or write the address.", entry)
		case !ok:
			o.fail("gateways: %q is not an IP address. Write one such as 192.0.2.1 in each list item, with no prefix length or zone.", entry)
		case !gateway.IsGlobalUnicast() && !gateway.IsLinkLocalUnicast():
			o.fail("gateways: %q is no router's address. Correct it.", entry)
		case gatewayFor(gateways, gateway).IsValid():
			o.fail("gateways: %s and %s are of one IP family. Keep at most one of each.", gatewayFor(gateways, gateway), gateway)
		case !slices.ContainsFunc(p.Ranges, func(r allocator.Range) bool { return r.First.Is4() == gateway.Is4() }):
			o.warn("gateways: %s has no effect, since the pool has no address of its IP family. Remove it.", gateway)
		}
		gateways = append(gateways, gateway)
	}
	return gateways
}

// GatewayFor gives the pool's gateway in the family of ip, or the zero Addr.
func (p Pool) GatewayFor(ip netip.Addr) netip.Addr { return gatewayFor(p.Gateways, ip) }

func gatewayFor(gateways []netip.Addr, ip netip.Addr) netip.Addr {
	for _, gateway := range gateways {
		if gateway.Is4() == ip.Is4() {
			return gateway
		}
	}
	return netip.Addr{}
}

func readAudience(o *object, spec *v1beta1.ServiceAllocation) *allocator.Audience {
	if spec == nil {
		return nil
	}
	if spec.Priority < 0 {
		o.fail("serviceAllocation.priority is %d. Use 1 for the first pool to try, and 0 for the last.", spec.Priority)
	}
	return &allocator.Audience{
		Priority:           spec.Priority,
		Namespaces:         spec.Namespaces,
		NamespaceSelectors: o.selectors("serviceAllocation.namespaceSelectors", spec.NamespaceSelectors),
		ServiceSelectors:   o.selectors("serviceAllocation.serviceSelectors", spec.ServiceSelectors),
	}
}

func readReservedPorts(o *object, list []string) ports.Set {
	var spans []ports.Span
	for _, text := range list {
		entries, err := ports.Parse(text)
		if err != nil {
			o.fail("reservedPorts: %v", err)
		}
		for _, entry := range entries {
			if entry.Auto || strings.Contains(text, "->") {
				o.fail("reservedPorts: %q maps ports. Write the outside ports alone, such as 25/tcp.", text)
			}
			spans = append(spans, entry.Span)
		}
	}
	return ports.NewSet(spans...)
}

// unroutable are addresses at which no client could reach a Service.
var unroutable = []struct {
	prefix netip.Prefix
	name   string
}{
	{netip.MustParsePrefix("0.0.0.0/32"), "the unspecified address"},
	{netip.MustParsePrefix("127.0.0.0/8"), "loopback addresses"},
	{netip.MustParsePrefix("224.0.0.0/4"), "multicast addresses"},
	{netip.MustParsePrefix("255.255.255.255/32"), "the broadcast address"},
	{netip.MustParsePrefix("::/127"), "the unspecified or the loopback address"},
	{netip.MustParsePrefix("::ffff:0:0/96"), "IPv4-mapped addresses"},
	{netip.MustParsePrefix("ff00::/8"), "multicast addresses"},
}

// readRanges gives a pool's ranges, sorted.
func readRanges(o *object, entries []string) (ranges []allocator.Range) {
	written, order := make([]allocator.Range, len(entries)), make([]int, len(entries))
	for i, entry := range entries {
		written[i], order[i] = readRange(o, entry), i
	}
	slices.SortStableFunc(order, func(a, b int) int { return written[a].First.Compare(written[b].First) })
	for n, i := range order {
		if n > 0 && overlap(written[i], written[order[n-1]]) {
			o.fail("addresses: %q overlaps %q. List each address once.", entries[max(i, order[n-1])], entries[min(i, order[n-1])])
		}
		ranges = append(ranges, written[i])
	}
	return ranges
}

func readRange(o *object, entry string) allocator.Range {
	r, ok := parseRange(entry)
	switch {
	case strings.Contains(entry, "$") || strings.Contains(entry, "{{"):
		o.fail("addresses: %q is an unsubstituted variable. Substitute it before applying the file, or write the addresses.", entry)
	case !ok && strings.Contains(entry, ","):
		o.fail("addresses: %q holds several entries. Make each a list item of its own.", entry)
	case !ok:
		o.fail("addresses: %q is not an address, a CIDR or a range. Write 192.0.2.10, 192.0.2.0/28 or 192.0.2.10-192.0.2.19.", entry)
	case r.First.Is4() != r.Last.Is4():
		o.fail("addresses: %q runs from one IP family to the other. Give each family a range of its own.", entry)
	case r.Last.Less(r.First):
		o.fail("addresses: %q is reversed: it ends before it starts. Write %s-%s.", entry, r.Last, r.First)
	}
	for _, u := range unroutable {
		if overlap(r, rangeOf(u.prefix)) {
			o.fail("addresses: %q includes %s. List only addresses that clients can reach.", entry, u.name)
		}
	}
	if prefix, err := netip.ParsePrefix(strings.TrimSpace(entry)); err == nil && prefix != prefix.Masked() {
		o.warn("addresses: %q has host bits set, and is read as %s. Write that, or a first-last range.", entry, prefix.Masked())
	}
	return r
}

func parseRange(entry string) (allocator.Range, bool) {
	if prefix, err := netip.ParsePrefix(strings.TrimSpace(entry)); err == nil {
		return rangeOf(prefix), true
	}
	from, to, isRange := strings.Cut(entry, "-")
	if !isRange {
		to = from
	}
	first, okFirst := parseAddr(from)
	last, okLast := parseAddr(to)
	return allocator.Range{First: first, Last: last}, okFirst && okLast
}

func parseAddr(text string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	return addr.Unmap(), err == nil && addr.Zone() == ""
}

func rangeOf(prefix netip.Prefix) allocator.Range {
	r := netipx.RangeOfPrefix(prefix)
	return allocator.Range{First: r.From(), Last: r.To()}
}

func overlap(a, b allocator.Range) bool { return !a.Last.Less(b.First) && !b.Last.Less(a.First) }

func poolsClash(p, older Pool) string {
	for mine, theirs := p.Ranges, older.Ranges; len(mine) > 0 && len(theirs) > 0; {
		switch {
		case overlap(mine[0], theirs[0]):
			return fmt.Sprintf("addresses: %s overlaps %s of pool %s, which stays in use. Take the addresses out of one of the two.", mine[0], theirs[0], older.Name)
		case mine[0].First.Less(theirs[0].First):
			mine = mine[1:]
		default:
			theirs = theirs[1:]
		}
	}
	return ""
}
