package conformance

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/lb-controller/lb-controller/internal/fakecloud"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// edits applies each version of a Service in turn. None may change its first address, or leave anything behind.
func (r *rig) edits(versions ...service) {
	r.Helper()
	r.leavesNothing(func() {
		var first string
		for i, s := range versions {
			r.context = fmt.Sprintf("version %d (%s)", i, s.ports)
			addresses := r.apply(s)
			r.checkNodePorts(s)
			if i == 0 {
				first = addresses[0]
			}
			r.same("the address", first, addresses[0])
		}
	}, versions[0])
}

func TestEditsKeepTheAddress(t *testing.T) {
	on(t, everyProfile, func(r *rig) {
		r.same("the profile", r.profile, r.provider.Profile(r.internal))
		r.edits(
			service{ports: "80/tcp"},
			service{ports: "443/tcp"},
			service{ports: "443/tcp, 53/tcp+udp"},
			service{ports: "443/tcp, 53/udp", affinity: true},
			service{ports: "443/tcp, 53/udp", shift: 7},
			service{ports: "5060/tcp+udp, 16384-16391/udp", sources: []string{"192.0.2.0/24", "192.0.2.0/28", "198.51.100.9/24"}},
			service{ports: "5060/tcp+udp, 16388-16393/udp", sources: []string{"203.0.113.0/24"}},
			service{ports: "5060/tcp, 65532-65534/tcp", local: true},
			service{ports: "80/tcp"},
		)
	})
}

func TestFollowsNodes(t *testing.T) {
	on(t, everyProfile, func(r *rig) {
		r.addNodes(6)
		var versions []service
		for _, nodes := range [][]providers.Node{r.nodes[:1], r.nodes, r.nodes[1:2], r.nodes[:3]} {
			versions = append(versions, service{ports: "53/tcp+udp", nodes: nodes})
		}
		r.edits(versions...)
	})
}

func TestStartsWithoutNodes(t *testing.T) {
	on(t, everyDriver, func(r *rig) {
		s := service{ports: "80/tcp", nodes: []providers.Node{}}
		result, err := r.ensure(s)
		r.must(err)
		r.checkAtRest(s, result)
		r.same("the address", hosts(result), r.apply(service{ports: "80/tcp"}))
	})
}

func TestBothFamilies(t *testing.T) {
	on(t, except(azureInternal), func(r *rig) {
		r.edits(
			service{ports: "80/tcp, 53/udp"},
			service{ports: "80/tcp, 53/udp", families: dualStack},
			service{ports: "80/tcp", families: dualStack, sources: []string{"192.0.2.0/24", "2001:db8:c::/48"}},
			service{ports: "53/tcp+udp", families: dualStack, sources: []string{"192.0.2.0/24"}},
			service{ports: "53/tcp+udp", families: dualStack, sources: []string{"2001:db8:c::/48"}},
			service{ports: "53/tcp+udp"},
		)
	})
}

// Speakers let probes through to the node from these sources alone.
func TestReportsWhereProbesComeFrom(t *testing.T) {
	on(t, everyDriver, func(r *rig) {
		sources := value(r.ensure(service{ports: "80/tcp", families: dualStack}))(r).HealthCheckSources
		for _, prober := range []string{"35.191.1.1", "209.85.204.1", "2600:1901:8001::1"} {
			listed := slices.ContainsFunc(sources, func(prefix netip.Prefix) bool { return prefix.Contains(netip.MustParseAddr(prober)) })
			r.same("whether "+prober+" is listed", r.kind == fakecloud.GCP, listed)
		}
	})
}

func TestIPv6First(t *testing.T) {
	on(t, except(awsNLB, azureInternal), func(r *rig) {
		r.edits(
			service{ports: "53/tcp+udp", families: dualStack[1:]},
			service{ports: "53/tcp+udp", families: []capabilities.Family{capabilities.IPv6, capabilities.IPv4}},
		)
	})
}

func TestWideRanges(t *testing.T) {
	on(t, []target{gcpExternal, gcpInternal, azureInternal}, func(r *rig) {
		r.edits(
			service{ports: "5060/tcp+udp"},
			service{ports: "5060/tcp+udp, 16384-32767/udp"},
			service{ports: "5060/tcp+udp, 16384-65535/udp", sources: []string{"192.0.2.0/24"}},
			service{ports: "all/udp, 80/tcp"},
			service{ports: "all"},
			service{ports: "all", sources: []string{"203.0.113.0/24"}},
			service{ports: "80/tcp"},
		)
	})
}

func TestSCTP(t *testing.T) {
	on(t, []target{gcpInternal, azureInternal, amphora, ovn}, func(r *rig) {
		r.edits(service{ports: "38412/sctp"}, service{ports: "38412/sctp, 80/tcp, 53/udp", sources: []string{"192.0.2.0/24"}})
	})
}

func TestSplits(t *testing.T) {
	on(t, []target{awsNLB, gcpExternal, gcpInternal}, func(r *rig) {
		versions := []service{{ports: "1000/tcp+udp"}, {ports: scattered(12, "tcp+udp")}, {ports: scattered(11, "tcp+udp") + ", 7/tcp"}}
		if r.target == awsNLB {
			versions = []service{{ports: "1000/udp"}, {ports: "1000-1059/udp"}, {ports: "1005-1064/udp"}, {ports: "1005-1010/udp"}}
		}
		r.same("the verdict", capabilities.Split, r.balancer(versions[1]).Plan.Verdict)
		clear(r.previous)
		r.edits(versions...)
	})
}

func TestTurnsInternalAndBack(t *testing.T) {
	on(t, everyDriver, func(r *rig) {
		s := service{ports: "53/tcp+udp"}
		r.leavesNothing(func() {
			public := r.apply(s)
			count := len(r.cloud.Inventory())
			internal := r.apply(service{ports: s.ports, flipped: true})
			r.same("the balancers' addresses", internal, r.cloud.Addresses())
			if slices.Equal(public, internal) {
				r.fail("the Service is still at %v", public)
			}
			r.apply(s)
			r.same("the number of resources", count, len(r.cloud.Inventory()))
		}, s)
	})
}

func TestRepairsDrift(t *testing.T) {
	on(t, everyProfile, func(r *rig) {
		s := service{ports: "53/tcp+udp", sources: []string{"192.0.2.0/24"}}
		r.leavesNothing(func() {
			addresses := r.apply(s)
			count := len(r.cloud.Inventory())
			for _, drift := range r.cloud.Drifts() {
				r.context = drift.Name
				if r.cloud.Suffer(drift); drift.Fatal {
					writes := r.writesDuring(func() {
						_, err := r.ensure(s)
						r.refused(err, "ERROR", "failover")
					})
					r.same("the number of writes", 0, len(writes))
					return
				}
				var result providers.Result
				var err error
				if writes := r.writesDuring(func() { result, err = r.ensure(s) }); err == nil && len(writes) == 0 {
					r.fail("nothing was written")
				}
				r.must(err)
				r.checkRoutes(s, result)
				r.checkNodePorts(s)
				r.checkAtRest(s, result)
				r.same("the number of resources", count, len(r.cloud.Inventory()))
				if !drift.Renumbers {
					r.same("the address", addresses, hosts(result))
				}
				addresses = hosts(result)
			}
		}, s)
	})
}

func TestRequestedAddress(t *testing.T) {
	on(t, append(except(awsNLB), target{"openstack-internal", fakecloud.Amphora, true}), func(r *rig) {
		reserved := []netip.Addr{r.cloud.Reserve(r.internal), r.cloud.Reserve(r.internal)}
		s, other := service{ports: "80/tcp"}, service{name: "-other", ports: "80/tcp", shift: 1}
		r.leavesNothing(func() {
			// Pinning the address that it has is no change.
			s.addresses = []netip.Addr{netip.MustParseAddr(r.apply(s)[0])}
			r.same("the pinned address", []string{s.addresses[0].String()}, r.apply(s))
			for _, address := range append([]netip.Addr{s.addresses[0]}, reserved...) {
				s.addresses = []netip.Addr{address}
				r.same("the address", []string{address.String()}, r.apply(s))

				other.addresses = s.addresses
				_, err := r.ensure(other)
				r.refused(err, address.String(), "ask for")
				r.apply(s)
			}
			_, err := r.ensure(service{ports: s.ports, addresses: []netip.Addr{netip.MustParseAddr("198.51.100.1")}})
			r.refused(err, "198.51.100.1", "ask for")
			r.checkRoutes(s, providers.Result{Addresses: []providers.Address{{IP: reserved[1]}}})
			r.apply(service{ports: s.ports})
		}, s, other)
	})
}

func TestLeavesOthersAlone(t *testing.T) {
	on(t, everyProfile, func(r *rig) {
		// The same name in another cluster, and a name that starts with this one.
		s, neighbour := service{ports: "53/tcp+udp"}, service{name: "-2", ports: "53/tcp+udp", shift: 1}
		twin, err := r.open("prod-2")
		r.must(err)
		_, err = twin.Ensure(r.Context(), r.balancer(service{ports: s.ports, shift: 2, local: r.target != ovn}))
		r.must(err)
		r.leavesNothing(func() {
			r.apply(s)
			r.apply(neighbour)
			r.must(r.delete(s))
			// What the two shared has to outlive the first.
			result, err := r.ensure(neighbour)
			r.must(err)
			r.leavesNothing(func() {
				before := r.cloud.Inventory()
				r.apply(s)
				r.apply(service{ports: "80/tcp", sources: []string{"192.0.2.0/24"}})
				r.checkRoutes(neighbour, result)
				r.same("what was there before", slices.Sorted(maps.Keys(before)), present(r.cloud.Inventory(), slices.Sorted(maps.Keys(before))))
			}, s)
		}, neighbour)
	})
}

func present(inventory map[string]string, keys []string) []string {
	return cloud.Filter(keys, func(key string) bool { return inventory[key] != "" })
}

func TestSharedStateOutlivesItsMaker(t *testing.T) {
	on(t, everyDriver, func(r *rig) {
		first, second := service{ports: "80/tcp"}, service{name: "-2", ports: "80/tcp", shift: 1}
		r.apply(first)
		result, err := r.ensure(second)
		r.must(err)
		r.must(r.delete(first))
		r.checkRoutes(second, result)
		r.checkNodePorts(second)
	})
}

func TestANameAloneProvesNothing(t *testing.T) {
	on(t, everyDriver, func(r *rig) {
		s := service{ports: "80/tcp"}
		r.apply(s)
		untagged := r.cloud.Untag()
		// OpenStack's names need not be unique, so there it just starts again.
		if _, err := r.ensure(s); r.kind != fakecloud.Amphora {
			r.refused(err, "restore its tags")
		}
		r.must(r.delete(s))
		r.same("what has lost its tags", untagged, present(r.cloud.Inventory(), untagged))
	})
}

func TestDeletingNothingWritesNothing(t *testing.T) {
	on(t, everyDriver, func(r *rig) {
		if writes := r.writesDuring(func() { r.must(r.delete(service{})) }); len(writes) > 0 {
			r.fail("wrote %v", writes)
		}
	})
}

// Eight Services also fill several pages of every list.
func TestServicesAtOnce(t *testing.T) {
	on(t, everyProfile, func(r *rig) {
		var services []service
		for i := range 8 {
			services = append(services, service{name: fmt.Sprint("-", i), ports: "53/tcp+udp", shift: uint16(i)})
		}
		before := r.cloud.Inventory()
		var group errgroup.Group
		results := make([]providers.Result, len(services))
		for i, s := range services {
			balancer := r.balancer(s)
			group.Go(func() (err error) {
				results[i], err = r.provider.Ensure(r.Context(), balancer)
				return err
			})
		}
		r.must(group.Wait())
		for i, s := range services {
			r.checkRoutes(s, results[i])
			r.checkAtRest(s, results[i])
		}
		for _, s := range services {
			name := r.balancer(s).Service
			group.Go(func() error { return r.provider.Delete(r.Context(), name) })
		}
		r.must(group.Wait())
		r.same("the cloud after Delete", before, r.cloud.Inventory())
	})
}
