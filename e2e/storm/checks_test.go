package storm_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

// invariant is a promise. One that is strict fails the storm at the first sight, and the others may take a while to hold.
type invariant struct {
	name   string
	strict bool
	check  func(*storm, snapshot) error
}

// Each is looked at only once those before it hold.
var invariants = []invariant{
	{"ports have one owner", true, (*storm).portsHaveOneOwner},
	{"nothing moves", true, (*storm).nothingMoves},
	{"status is true", false, (*storm).statusIsTrue},
	{"routes are right", false, (*storm).routesAreRight},
	{"packets pass", false, (*storm).packetsPass},
	{"egress has its address", false, (*storm).egressHasItsAddress},
	{"one node answers", false, (*storm).oneNodeAnswers},
	{"no rule outlives its plan", false, (*storm).noRuleOutlives},
	{"streams recover", false, (*storm).streamsRecover},
	{"usage is level", false, (*storm).usageIsLevel},
	{"direct connections last", true, (*storm).directConnectionsLast},
}

// snapshot is the cluster at one moment, by Service name.
type snapshot struct {
	services map[string]corev1.Service
	plans    map[string]v1beta1.LoadBalancerSpec
}

func (s *storm) snapshot() (snapshot, error) {
	now := snapshot{map[string]corev1.Service{}, map[string]v1beta1.LoadBalancerSpec{}}
	services, err := lab.List[corev1.Service](s.Lab, "services")
	for _, service := range services {
		now.services[service.Name] = service
	}
	plans, err2 := lab.List[v1beta1.LoadBalancer](s.Lab, "loadbalancers")
	for _, lb := range plans {
		now.plans[lb.Spec.Service.Name] = lb.Spec
	}
	return now, errors.Join(err, err2)
}

func (now snapshot) is(name, condition string) bool {
	return meta.IsStatusConditionTrue(now.services[name].Status.Conditions, condition)
}

// shown lists the addresses in a Service's status.
func (now snapshot) shown(name string) (addresses []string) {
	for _, ingress := range now.services[name].Status.LoadBalancer.Ingress {
		addresses = append(addresses, ingress.IP)
	}
	return addresses
}

// stored lists those in its plan. A plan on node addresses has none.
func (now snapshot) stored(name string) (addresses []string) {
	for _, address := range now.plans[name].Addresses {
		addresses = append(addresses, address.IP)
	}
	return addresses
}

// check waits for everything to hold at once.
func (s *storm) check() {
	s.t.Helper()
	s.countAnswers()
	var now snapshot
	s.Eventually(func() (err error) {
		if now, err = s.snapshot(); err != nil {
			return err
		}
		for _, i := range invariants {
			if err := i.check(s, now); err != nil && i.strict {
				s.t.Fatalf("%s: %v", i.name, err)
			} else if err != nil {
				return fmt.Errorf("%s: %w", i.name, err)
			}
		}
		return nil
	})
	for name, w := range s.services {
		if now.is(name, v1beta1.ConditionReady) {
			w.addresses, w.picked = now.stored(name), picked(now.plans[name])
			s.placeCalls(w, now)
		}
	}
	s.logf("all is well")
}

func (*storm) portsHaveOneOwner(now snapshot) error {
	for a, one := range now.plans {
		for b, other := range now.plans {
			shared := slices.ContainsFunc(now.stored(a), func(ip string) bool { return slices.Contains(now.stored(b), ip) })
			if a >= b || !shared && (one.NodePool == nil || other.NodePool == nil) {
				continue
			}
			for _, x := range one.Listeners {
				for _, y := range other.Listeners {
					if shared && (one.SharingKey == "" || other.SharingKey == "") || x.Protocol == y.Protocol && x.Port <= y.EndPort && y.Port <= x.EndPort {
						return fmt.Errorf("%s and %s clash on %s: %v and %v", a, b, one.Summary.Addresses, x.PortRange, y.PortRange)
					}
				}
			}
		}
	}
	return nil
}

func picked(plan v1beta1.LoadBalancerSpec) string {
	for _, listener := range plan.Listeners {
		if listener.AutoFor != 0 {
			return strconv.Itoa(int(listener.Port))
		}
	}
	return ""
}

func (s *storm) nothingMoves(now snapshot) error {
	for name, w := range s.services {
		lost := slices.ContainsFunc(w.addresses, func(ip string) bool { return !slices.Contains(now.stored(name), ip) })
		if lost || w.picked != "" && picked(now.plans[name]) != w.picked {
			return fmt.Errorf("%s had %s %s and asked for nothing else, but has %v %s", name, w.addresses, w.picked, now.stored(name), picked(now.plans[name]))
		}
	}
	return nil
}

func (s *storm) statusIsTrue(now snapshot) error {
	for name, plan := range now.plans {
		if s.services[name] == nil || plan.Service.UID != now.services[name].UID {
			return fmt.Errorf("the LoadBalancer of %s outlives its Service", name)
		}
	}
	for name, w := range s.services {
		conditions, plan := now.services[name].Status.Conditions, now.plans[name]
		is := func(kind string) bool { return now.is(name, kind) }
		ready, granted := meta.FindStatusCondition(conditions, v1beta1.ConditionReady), is(v1beta1.ConditionAccepted) && is(v1beta1.ConditionAllocated)
		// The last release called a Service on node addresses Ready with no pod, and Degraded.
		excused := s.released && plan.NodePool != nil && granted && len(w.pods) == 0 && is(v1beta1.ConditionDegraded)
		var wrong string
		switch {
		case ready == nil || ready.Reason == "Pending" || ready.Message == "":
			wrong = "it does not say why it is not ready"
		case is(v1beta1.ConditionAccepted) == w.ports.invalid:
			wrong = "Accepted is wrong"
		case is(v1beta1.ConditionReady) != (granted && len(w.pods) > 0) && !excused:
			wrong = "Ready is wrong"
		case plan.NodePool == nil && !slices.Equal(now.shown(name), now.stored(name)):
			wrong = "its status and its LoadBalancer disagree"
		case granted && (plan.RequestedPool != w.pool || plan.Ranged != (w.ports.text != "")):
			wrong = "its LoadBalancer is out of date"
		case granted && !s.released && (string(plan.RequestedForwarding) != w.forwarding || (picked(plan) != "") != strings.HasPrefix(w.ports.text, "auto")):
			wrong = "its LoadBalancer has an older mode or older ports"
		default:
			continue
		}
		return fmt.Errorf("%s: %s. It is %+v, with\n%s", name, wrong, *w, lab.FormatConditions(conditions))
	}
	return nil
}

// announced lists, by address, the Services that it must be announced for: those with a plan, and a pod or egress.
func (s *storm) announced(now snapshot) map[netip.Addr][]string {
	byAddress := map[netip.Addr][]string{}
	for name, plan := range now.plans {
		if w := s.services[name]; w != nil && (len(w.pods) > 0 || plan.Egress) {
			for _, ip := range now.stored(name) {
				byAddress[netip.MustParseAddr(ip)] = append(byAddress[netip.MustParseAddr(ip)], name)
			}
		}
	}
	return byAddress
}
