package allocator_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func egress(c *allocator.Claim) { c.Egress = true }

func nodes(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("n%04d", i))
	}
	return names
}

func TestPoolMayForbidEgress(t *testing.T) {
	closed := pool("a", "192.0.2.1-192.0.2.9")
	closed.ForbidEgress = true
	f := with(t, closed)
	f.refused(claim("ns/mail", "25/tcp", egress), allocator.NoPool, "a does not allow egress")
	f.refused(claim("ns/mail", "25/tcp", egress, from("a")), allocator.EgressNotAllowed, "allowEgress")
	f.refused(claim("ns/mail", "25/tcp", egress, at("192.0.2.5")), allocator.EgressNotAllowed)
	f.gets(claim("ns/web", "80/tcp"), "192.0.2.1")
	f.pools(closed, pool("b", "198.51.100.1"))
	f.refused(claim("ns/web", "80/tcp", egress), allocator.EgressNotAllowed)
	f.gets(claim("ns/mail", "25/tcp", egress), "198.51.100.1")
}

func TestEgressPortsGiveWayToAListener(t *testing.T) {
	reserving := pool("a", "192.0.2.1")
	reserving.ReservedPorts = ports.NewSet(ports.Span{Protocol: ports.TCP, Range: ports.Range{First: 65000, Last: 65535}})
	f := with(t, reserving)
	f.gets(claim("ns/mail", "25/tcp", egress, key("k")), "192.0.2.1")
	c := allocator.EgressClaim{Owner: "ns/mail", Nodes: nodes(2)}
	for _, step := range []struct{ sharer, want string }{
		{"80/tcp", "[n0000: 61237-64999 n0001: 57892-61236]"},
		{"64000-65535/udp", "[n0000: 61237-63999 n0001: 57892-61236]"},
		{"61240-65535/udp", "[n0000: 54733-57891 n0001: 57892-61236]"},
		{"1024-65535/udp", "[]"},
	} {
		f.gets(claim("ns/media", step.sharer, key("k")), "192.0.2.1")
		c.Held = f.EgressPorts(c)
		var got []string
		for _, p := range c.Held {
			got = append(got, p.Node+": "+p.String())
		}
		if fmt.Sprint(got) != step.want {
			t.Errorf("beside %s: got %v, want %s", step.sharer, got, step.want)
		}
	}
}

func TestEgressPortsReachEveryNodeOfALargeCluster(t *testing.T) {
	f := with(t, pool("a", "192.0.2.1"))
	f.gets(claim("ns/mail", "25/tcp", egress), "192.0.2.1")
	if given := f.EgressPorts(allocator.EgressClaim{Owner: "ns/mail", Nodes: nodes(1000), WithPods: nodes(1000)}); len(given) != 1000 {
		t.Errorf("%d of 1000 nodes have ports", len(given))
	}
}

// Two Services on one address, whose pods wander.
func TestEgressPortsStayWithTheirNodeAndNeverOverlap(t *testing.T) {
	random := rand.New(rand.NewPCG(16, 1))
	for _, listeners := range []string{"16384-32767/udp", "1024-65500/udp"} {
		f := with(t, pool("a", "192.0.2.1"))
		f.gets(claim("ns/0", listeners, egress, key("k")), "192.0.2.1")
		f.gets(claim("ns/1", "25/tcp", egress, key("k")), "192.0.2.1")
		var held [2][]ports.NodeRange
		for range 500 {
			i := random.IntN(2)
			c := allocator.EgressClaim{Owner: fmt.Sprint("ns/", i), Held: held[i], Others: held[1-i], Nodes: nodes(100)}
			c.WithPods = slices.DeleteFunc(nodes(100), func(string) bool { return random.IntN(25) != 0 })
			held[i] = f.EgressPorts(c)
			for _, old := range c.Held {
				if slices.Contains(c.WithPods, old.Node) && !slices.Contains(held[i], old) {
					t.Fatalf("%s has a pod, and lost %s", old.Node, old.Range)
				}
			}
			for _, node := range c.WithPods {
				if !slices.ContainsFunc(held[i], func(p ports.NodeRange) bool { return p.Node == node }) {
					t.Fatalf("%s has a pod, and no ports: %v", node, held)
				}
			}
			free := claim("", listeners).Ports.LeftForEgress()
			for _, p := range slices.Concat(held[0], held[1]) {
				if free.Within(p.Range).Len() != p.Len() {
					t.Fatalf("%s of %s is not free: %v", p.Range, p.Node, held)
				}
				free = free.Without(p.Range)
			}
			if c.Held = held[i]; !slices.Equal(f.EgressPorts(c), held[i]) {
				t.Fatalf("%v became %v with no change", held[i], f.EgressPorts(c))
			}
		}
	}
}
