package allocator_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"go4.org/netipx"

	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func pool(name string, entries ...string) allocator.Pool {
	p := allocator.Pool{Name: name}
	for _, entry := range entries {
		var r netipx.IPRange
		switch {
		case strings.Contains(entry, "/"):
			r = netipx.RangeOfPrefix(netip.MustParsePrefix(entry))
		case strings.Contains(entry, "-"):
			r = netipx.MustParseIPRange(entry)
		default:
			r = netipx.MustParseIPRange(entry + "-" + entry)
		}
		p.Ranges = append(p.Ranges, allocator.Range{First: r.From(), Last: r.To()})
	}
	return p
}

func nodePool(name string) allocator.Pool { return allocator.Pool{Name: name, NodeAddresses: true} }

func addrs(texts ...string) []netip.Addr {
	var list []netip.Addr
	for _, text := range texts {
		list = append(list, netip.MustParseAddr(text))
	}
	return list
}

type option func(*allocator.Claim)

// claim makes an IPv4 claim for "namespace/name", with ports as in the annotation.
func claim(owner, annotation string, options ...option) allocator.Claim {
	c := allocator.Claim{Owner: owner, Families: []allocator.Family{allocator.IPv4}}
	c.Namespace, _, _ = strings.Cut(owner, "/")
	entries, err := ports.Parse(annotation)
	if err != nil {
		panic(err)
	}
	for _, entry := range entries {
		if entry.Auto {
			c.Auto = append(c.Auto, allocator.Block{Key: entry.First, Span: entry.Span})
		} else {
			c.Ports = c.Ports.Union(ports.NewSet(entry.Span))
		}
	}
	for _, apply := range options {
		apply(&c)
	}
	return c
}

func key(k string) option      { return func(c *allocator.Claim) { c.SharingKey = k } }
func from(pool string) option  { return func(c *allocator.Claim) { c.Pool = pool } }
func at(list ...string) option { return func(c *allocator.Claim) { c.Addresses = addrs(list...) } }

func local(app string) option {
	return func(c *allocator.Claim) { c.Local, c.Selector = true, map[string]string{"app": app} }
}

func ipv6(c *allocator.Claim) { c.Families = []allocator.Family{allocator.IPv6} }

func dualStack(c *allocator.Claim) {
	c.Families = []allocator.Family{allocator.IPv4, allocator.IPv6}
}

func preferDualStack(c *allocator.Claim) {
	dualStack(c)
	c.OptionalFamilies = true
}

// describe gives a grant as "192.0.2.1 8000=20000", or "nodes" in place of the address.
func describe(g allocator.Grant) string {
	var words []string
	for _, address := range g.Addresses {
		words = append(words, address.Addr.String())
	}
	if g.NodePool != "" {
		words = append(words, g.NodePool)
	}
	for _, key := range slices.Sorted(maps.Keys(g.AutoPorts)) {
		words = append(words, fmt.Sprintf("%d=%d", key, g.AutoPorts[key]))
	}
	return strings.Join(words, " ")
}

type fixture struct {
	*allocator.Allocator
	t *testing.T
}

func with(t *testing.T, pools ...allocator.Pool) fixture {
	f := fixture{allocator.New(), t}
	f.SetPools(pools)
	return f
}

func (f fixture) pools(pools ...allocator.Pool) { f.SetPools(pools) }

// gets assigns and settles.
func (f fixture) gets(c allocator.Claim, want string) allocator.Grant {
	f.t.Helper()
	g, err := f.Assign(c)
	if got := describe(g); err != nil || got != want {
		f.t.Fatalf("%s got %q, %v; want %q", c.Owner, got, err, want)
	}
	f.Settle(c.Owner)
	return g
}

func (f fixture) refused(c allocator.Claim, reason allocator.Reason, mentions ...string) {
	f.t.Helper()
	g, err := f.Assign(c)
	refusal, ok := errors.AsType[*allocator.Error](err)
	if !ok || refusal.Reason != reason {
		f.t.Fatalf("%s got %q, %#v; want %s", c.Owner, describe(g), err, reason)
	}
	for _, mention := range mentions {
		if !strings.Contains(refusal.Message, mention) {
			f.t.Errorf("the message lacks %q: %s", mention, refusal.Message)
		}
	}
}
