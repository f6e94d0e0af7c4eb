package storm_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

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

// check waits for everything to hold at once. What may never be untrue fails at the first sight.
func (s *storm) check() {
	s.t.Helper()
	answered := make([]int, len(s.streams))
	for i, stream := range s.streams {
		answered[i] = stream.Report().Answered
	}
	var now snapshot
	s.Eventually(func() (err error) {
		if now, err = s.snapshot(); err != nil {
			return err
		}
		if err := errors.Join(heldOnce(now), s.nothingMoved(now)); err != nil {
			s.t.Fatal(err)
		}
		for _, check := range []func(snapshot) error{s.statusIsTrue, s.routesAreRight, s.packetsPass, s.oneNodeAnswers, s.noRuleOutlives} {
			if err := check(now); err != nil {
				return err
			}
		}
		for i, stream := range s.streams {
			if report := stream.Report(); report.Answered < answered[i]+10 {
				return fmt.Errorf("stream %d has not recovered: %+v", i, report)
			}
		}
		return s.usageIsLevel()
	})
	for name, w := range s.services {
		if plan, held := now.plans[name]; held && meta.IsStatusConditionTrue(now.services[name].Status.Conditions, v1beta1.ConditionReady) {
			w.address, w.picked = plan.Addresses[0].IP, picked(plan)
		}
	}
	s.logf("all is well")
}

func heldOnce(now snapshot) error {
	for a, one := range now.plans {
		for b, other := range now.plans {
			if a >= b || one.Addresses[0].IP != other.Addresses[0].IP {
				continue
			}
			for _, x := range one.Listeners {
				for _, y := range other.Listeners {
					if one.SharingKey == "" || other.SharingKey == "" || x.Protocol == y.Protocol && x.Port <= y.EndPort && y.Port <= x.EndPort {
						return fmt.Errorf("%s and %s clash on %s: %v and %v", a, b, one.Addresses[0].IP, x.PortRange, y.PortRange)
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

func (s *storm) nothingMoved(now snapshot) error {
	for name, w := range s.services {
		plan, held := now.plans[name]
		if w.address != "" && (!held || plan.Addresses[0].IP != w.address) || w.picked != "" && picked(plan) != w.picked {
			return fmt.Errorf("%s had %s %s and asked for nothing else, but has %v %s", name, w.address, w.picked, plan.Addresses, picked(plan))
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
		status, plan := now.services[name].Status, now.plans[name]
		is := func(kind string) bool { return meta.IsStatusConditionTrue(status.Conditions, kind) }
		ready, granted := meta.FindStatusCondition(status.Conditions, v1beta1.ConditionReady), is(v1beta1.ConditionAccepted) && is(v1beta1.ConditionAllocated)
		var wrong string
		switch {
		case ready == nil || ready.Reason == "Pending" || ready.Message == "":
			wrong = "it does not say why it is not ready"
		case is(v1beta1.ConditionAccepted) == w.ports.invalid:
			wrong = "Accepted is wrong"
		case is(v1beta1.ConditionReady) != (granted && len(w.pods) > 0):
			wrong = "Ready is wrong"
		case len(status.LoadBalancer.Ingress) != len(plan.Addresses) || len(plan.Addresses) > 0 && status.LoadBalancer.Ingress[0].IP != plan.Addresses[0].IP:
			wrong = "its status and its LoadBalancer disagree"
		case granted && (plan.RequestedPool != w.pool || plan.Ranged != (w.ports.text != "")):
			wrong = "its LoadBalancer is out of date"
		default:
			continue
		}
		return fmt.Errorf("%s: %s. It is %+v, with\n%s", name, wrong, *w, lab.FormatConditions(status.Conditions))
	}
	return nil
}

// serving lists, by address, the Services that have a plan and a pod.
func (s *storm) serving(now snapshot) map[netip.Addr][]string {
	byAddress := map[netip.Addr][]string{}
	for name, plan := range now.plans {
		if len(s.services[name].pods) > 0 {
			address := netip.MustParseAddr(plan.Addresses[0].IP)
			byAddress[address] = append(byAddress[address], name)
		}
	}
	return byAddress
}

func onLAN(address netip.Addr) bool { return lab.LANNet.V4.Contains(address) }

func (s *storm) routesAreRight(now snapshot) error {
	routes := s.Router.Routes()
	for address, names := range s.serving(now) {
		if onLAN(address) {
			continue
		}
		prefix, eligible := netip.PrefixFrom(address, 32), s.Nodes
		if w := s.services[names[0]]; now.plans[w.name].ExternalLocal {
			eligible = slices.DeleteFunc(slices.Clone(eligible), func(n *lab.Node) bool {
				return !slices.ContainsFunc(w.pods, func(pod *lab.Pod) bool { return pod.Node == n })
			})
		}
		hops, want := routes[prefix], len(eligible)
		ranged := func(name string) bool { return now.plans[name].Ranged }
		// A ranged sharer has the address enter at one node, whether or not it has a pod just now.
		for name, plan := range now.plans {
			if plan.Addresses[0].IP == address.String() && ranged(name) && (len(hops) == 1 || slices.Contains(names, name)) {
				want = 1
			}
		}
		if len(hops) != want || slices.ContainsFunc(hops, func(n *lab.Node) bool { return !slices.Contains(eligible, n) }) {
			return fmt.Errorf("the router sends %s of %v to %v; want %d of %v", address, names, hops, want, eligible)
		}
		delete(routes, prefix)
	}
	if len(routes) > 0 {
		return fmt.Errorf("the router has routes that nothing serves: %v", routes)
	}
	return nil
}

func together[T any](items []T, check func(T) error) error {
	faults := make([]error, len(items))
	var group sync.WaitGroup
	for i, item := range items {
		group.Go(func() { faults[i] = check(item) })
	}
	group.Wait()
	return errors.Join(faults...)
}

// packetsPass holds a Ready Service to what it asks for, and any other with a plan and a pod to its last good plan.
func (s *storm) packetsPass(now snapshot) error {
	return together(slices.Concat(slices.Collect(maps.Values(s.serving(now)))...), func(name string) error {
		w, plan := s.services[name], now.plans[name]
		address, client := netip.MustParseAddr(plan.Addresses[0].IP), s.Outside
		if onLAN(address) {
			client = s.LAN
		}
		targets := map[lab.Protocol]uint16{lab.TCP: w.port}
		if plan.Ranged {
			targets[lab.UDP] = plan.Listeners[len(plan.Listeners)-1].Port
		}
		if w.ports.first != 0 && meta.IsStatusConditionTrue(now.services[name].Status.Conditions, v1beta1.ConditionReady) {
			targets[lab.UDP] = w.ports.first
		}
		for protocol, port := range targets {
			if answer, err := client.Probe(protocol, address, port); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			} else if !slices.ContainsFunc(w.pods, func(pod *lab.Pod) bool { return pod.Name == answer.Pod }) {
				return fmt.Errorf("%s: %s %d is answered by %s", name, protocol, port, answer.Pod)
			}
		}
		return nil
	})
}

func (s *storm) oneNodeAnswers(now snapshot) error {
	var addresses []netip.Addr
	for address := netip.MustParseAddr("192.0.2.200"); address.As4()[3] <= 230; address = address.Next() {
		addresses = append(addresses, address)
	}
	serving := s.serving(now)
	return together(addresses, func(address netip.Addr) error {
		if nodes, want := s.Answerers(address), min(1, len(serving[address])); len(nodes) != want {
			return fmt.Errorf("%v answer for %s of %v; want %d", nodes, address, serving[address], want)
		}
		return nil
	})
}

var poolAddress = regexp.MustCompile(`\b(192\.0\.2\.2\d\d|203\.0\.113\.\d+)\b`)

func (s *storm) noRuleOutlives(now snapshot) error {
	held := map[string]bool{}
	for _, plan := range now.plans {
		held[plan.Addresses[0].IP] = true
	}
	for _, node := range s.Nodes {
		for _, address := range poolAddress.FindAllString(node.Ruleset(), -1) {
			if !held[address] {
				return fmt.Errorf("%s still has rules for %s", node, address)
			}
		}
	}
	return nil
}

type usage struct{ goroutines, heapBytes float64 }

// metric reads a series that has no labels, or gives -1.
func (s *storm) metric(ns *testenv.Namespace, port int, name string) float64 {
	text, _ := lab.HTTPGet(ns, port, "/metrics") // A process that is starting has none yet.
	_, rest, _ := strings.Cut(text, "\n"+name+" ")
	line, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.ParseFloat(cmp.Or(line, "-1"), 64)
	return value
}

// usageIsLevel compares every process with the largest of its kind at the first check.
func (s *storm) usageIsLevel() error {
	measured := map[string]usage{}
	measure := func(kind string, ns *testenv.Namespace, port int) {
		most := measured[kind]
		measured[kind] = usage{
			max(most.goroutines, s.metric(ns, port, "go_goroutines")), max(most.heapBytes, s.metric(ns, port, "go_memstats_next_gc_bytes")),
		}
	}
	for _, port := range s.controllers {
		measure("controller", s.Control, port)
	}
	for _, node := range s.Nodes {
		measure("speaker", node.Namespace, 7957)
	}
	for kind, now := range measured {
		if now.goroutines == 0 || now.heapBytes == 0 {
			return fmt.Errorf("no %s reports its usage: %+v", kind, now)
		}
	}
	if len(s.usage) == 0 {
		s.usage = measured
	}
	for kind, now := range measured {
		if first := s.usage[kind]; now.goroutines > first.goroutines+20 || now.heapBytes > first.heapBytes+16<<20 {
			return fmt.Errorf("a %s has grown from %+v to %+v", kind, first, now)
		}
	}
	return nil
}
