package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/internal/fakecloud"
	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// change takes a Service from one version to another. The zero service does not exist.
type change struct {
	name     string
	from, to service
	// renumbers is true when the Service asks for a new address.
	renumbers bool
}

func (r *rig) become(ctx context.Context, s service) (providers.Result, error) {
	r.Helper()
	if s.ports == "" {
		return providers.Result{}, r.provider.Delete(ctx, providers.ServiceName{Namespace: "voip", Name: "sip"})
	}
	return r.provider.Ensure(ctx, r.balancer(s))
}

// mishap is a way for one call to go wrong.
type mishap struct {
	name  string
	fault fakecloud.Fault
	// dies ends the process at that call. Otherwise the driver, or its SDK, may try again.
	dies bool
	// abandoned has the Service deleted before anything is retried.
	abandoned bool
}

// A read has no effect to come before or after, and to die at one is to die after the write before it.
var (
	readMishaps  = []mishap{{name: "fails", fault: fakecloud.Unavailable}}
	writeMishaps = []mishap{
		{name: "fails", fault: fakecloud.Unavailable},
		{name: "takes effect and fails", fault: fakecloud.Lost},
		{name: "is the last before a restart", fault: fakecloud.Lost, dies: true},
		{name: "is the last before a restart and a delete", fault: fakecloud.Lost, dies: true, abandoned: true},
	}
)

func TestEveryCallMayFail(t *testing.T) {
	on(t, everyProfile, func(r *rig) {
		r.nodes = r.nodes[:2]
		small := service{ports: "80/tcp", nodes: r.nodes[:1]}
		edited := service{ports: "53/udp", sources: []string{"192.0.2.0/24"}, affinity: true, local: r.target != ovn, nodes: r.nodes[1:]}
		changes := []change{{name: "create", to: small}, {name: "update", from: small, to: edited}, {name: "delete", from: small}}
		if r.internal {
			// Here a part is widened, so there are moments when only the firewall stands before ssh.
			wide := service{ports: "16384-32767/tcp", nodes: small.nodes}
			moved := service{ports: wide.ports, nodes: small.nodes, addresses: []netip.Addr{r.cloud.Reserve(true)}}
			changes = []change{{name: "create", to: wide}, {name: "move", from: wide, to: moved, renumbers: true}, {name: "turn public", from: wide, to: service{ports: "80/tcp", nodes: small.nodes, flipped: true}, renumbers: true}}
		}
		for _, c := range changes {
			r.sweep(c)
		}
	})
}

// sweep makes a change once without a fault, and then once for each call and mishap. With -short it tries a quarter of those.
func (r *rig) sweep(c change) {
	r.context = c.name
	calls, count := r.trial(c, -1, mishap{})
	for i, call := range calls {
		mishaps := readMishaps
		if call.Write {
			mishaps = writeMishaps
		}
		for j, m := range mishaps {
			if testing.Short() && (i+j)%len(writeMishaps) != 0 {
				continue
			}
			r.context = fmt.Sprintf("%s, where call %d (%s) %s", c.name, i, call, m.name)
			if _, got := r.trial(c, i, m); !m.abandoned {
				r.same("the number of resources", count, got)
			}
		}
	}
}

// trial returns the calls of the first attempt, and how many resources there were once the change was made.
func (r *rig) trial(c change, at int, m mishap) (calls []fakecloud.Call, count int) {
	r.leavesNothing(func() {
		var before providers.Result
		var err error
		if c.from.ports != "" {
			before, err = r.ensure(c.from)
			r.must(err)
		}
		var result providers.Result
		seen := 0
		calls = r.during(func(fakecloud.Call) fakecloud.Fault {
			if r.internal && r.sshArrives() {
				r.Errorf("%s: ssh is open before call %d", r.context, seen)
			}
			switch seen++; {
			case seen == at+1:
				return m.fault
			case seen > at+1 && m.dies:
				return fakecloud.Denied // No SDK tries that again, so nothing more takes effect.
			}
			return fakecloud.None
		}, func() { result, err = r.become(r.Context(), c.to) })
		if seen <= at {
			r.fail("there were only %d calls", seen)
		}
		if m.dies {
			r.restart()
		}
		if m.abandoned {
			r.retry(service{})
			return
		}
		if err != nil || m.dies {
			result = r.retry(c.to)
		}
		if count = len(r.cloud.Inventory()); c.to.ports == "" {
			return
		}
		r.checkRoutes(c.to, result)
		r.checkNodePorts(c.to)
		if c.from.ports != "" && !c.renumbers {
			r.same("the address", hosts(before), hosts(result))
		}
	}, service{})
	return calls, count
}

// retry stands in for the controller. An operation left running may turn one attempt away, but no more.
func (r *rig) retry(s service) providers.Result {
	result, err := r.become(r.Context(), s)
	if cloud.Is(err, cloud.Busy) {
		result, err = r.become(r.Context(), s)
	}
	r.must(err)
	return result
}

func TestBacksOffWhenThrottled(t *testing.T) {
	on(t, everyDriver, func(r *rig) {
		s, calls := service{ports: "80/tcp"}, 0
		r.during(func(fakecloud.Call) fakecloud.Fault {
			if calls++; calls%3 == 0 {
				return fakecloud.None
			}
			return fakecloud.Throttled
		}, func() {
			r.leavesNothing(func() {
				result, err := r.ensure(s)
				r.must(err)
				r.checkRoutes(s, result)
			}, s)
		})
	})
}

func TestErrorsNameCauseAndCure(t *testing.T) {
	on(t, everyDriver, func(r *rig) {
		for fault, want := range map[fakecloud.Fault]struct {
			cure  string
			tries int
		}{
			fakecloud.Denied:      {"grant them the permissions", 1},
			fakecloud.OverQuota:   {"Raise that quota", 1},
			fakecloud.Throttled:   {"throttling", cloud.Attempts},
			fakecloud.Unavailable: {"check the cloud's status", cloud.Attempts},
		} {
			var texts []string
			for range 2 {
				calls := r.during(func(call fakecloud.Call) fakecloud.Fault {
					if call.Write {
						return fault
					}
					return fakecloud.None
				}, func() {
					_, err := r.ensure(service{ports: "80/tcp"})
					r.refused(err, "cannot ", want.cure)
					texts = append(texts, err.Error())
				})
				if writes := cloud.Filter(calls, func(call fakecloud.Call) bool { return call.Write }); len(writes) > want.tries {
					r.fail("%d tries for: %s", len(writes), texts[0])
				}
			}
			r.Log(texts[0])
			// The text goes into a condition, which must not change at each retry.
			if texts[0] != texts[1] || strings.Contains(texts[0], "\n") {
				r.fail("the error is not one steady line:\n%s\n%s", texts[0], texts[1])
			}
		}
	})
}

func TestUnreachableAPI(t *testing.T) {
	on(t, everyDriver, func(r *rig) {
		// It hangs up on everyone, and holds its port so that no other server is reached by chance.
		listener := listen(r.T)
		defer listener.Close()
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				conn.Close()
			}
		}()
		r.settings["endpoint"] = "http://" + listener.Addr().String()
		r.restart()
		_, err := r.ensure(service{ports: "80/tcp"})
		r.refused(err, cmp.Or(map[target]string{azurePublic: "cannot read"}[r.target], "cannot list"), "the route to its API")
	})
}

func TestStopsWithItsContext(t *testing.T) {
	on(t, everyDriver, func(r *rig) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		r.during(func(call fakecloud.Call) fakecloud.Fault {
			if call.Write {
				cancel()
			}
			return fakecloud.None
		}, func() {
			if _, err := r.become(ctx, service{ports: "80/tcp"}); !errors.Is(err, context.Canceled) {
				r.fail("got %v, want the context's error", err)
			}
		})
	})
}

// Another writer comes between every read of a shared object and the write that follows.
func TestAzureKeepsAnotherWritersChanges(t *testing.T) {
	on(t, []target{azurePublic, azureInternal}, func(r *rig) {
		var theirs []string
		meddled := false
		s := service{ports: "53/tcp+udp"}
		r.during(func(call fakecloud.Call) fakecloud.Fault {
			if path := call.URL.Path; call.Write && !strings.Contains(path, "publicIPAddresses") && !strings.Contains(path, "backendAddressPools") {
				if meddled = !meddled; meddled {
					theirs = append(theirs, r.cloud.Meddle()...)
				}
			}
			return fakecloud.None
		}, func() {
			result, err := r.ensure(s)
			r.must(err)
			r.checkRoutes(s, result)
			r.must(r.delete(s))
		})
		if !slices.ContainsFunc(theirs, func(key string) bool { return strings.Contains(key, "loadBalancers") }) {
			r.fail("nobody touched the balancer")
		}
		r.same("the other writer's entries", theirs, present(r.cloud.Inventory(), theirs))
	})
}
