package script

import (
	"bytes"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/speaker/decide"
	"github.com/lb-controller/lb-controller/internal/speaker/routes"
)

func onWrites(edit func(*agenda.Write)) tampering {
	return tampering{onOutput: func(out *agenda.Output) {
		for _, w := range out.Writes {
			edit(w)
		}
	}}
}

// storesAddress has each write of a plan store one address, whatever was planned.
func storesAddress(verb agenda.Verb, ip string) tampering {
	return onWrites(func(w *agenda.Write) {
		if lb, ok := w.Object.(*v1beta1.LoadBalancer); ok && w.Verb == verb && len(lb.Spec.Addresses) > 0 {
			lb = lb.DeepCopy()
			lb.Spec.Addresses[0].IP, w.Object = ip, lb
		}
	})
}

// An invariant that no fault can break checks nothing. Each fault here must be caught, by the invariant that is meant for it.
func TestPlantedFaultsAreCaught(t *testing.T) {
	writes := 0
	for _, planted := range []struct {
		invariant, fault string
		tampering
	}{
		{"ports have one owner", "every Service gets one address", storesAddress(agenda.Create, "192.0.2.200")},
		{"nothing moves", "an edit renumbers", storesAddress(agenda.Update, "192.0.2.249")},
		{"status follows the record", "a status shows an address that is not stored", onWrites(func(w *agenda.Write) {
			w.Patch = bytes.ReplaceAll(w.Patch, []byte(`"ip":"192.0.2.200"`), []byte(`"ip":"192.0.2.249"`))
		})},
		{"status is true", "the nodes' reports go unread", tampering{onChanges: func(c *source.Changes) {
			for _, speaker := range c.Speakers {
				if speaker != nil {
					speaker.Status.Progress = nil
				}
			}
		}}},
		{"status is true", "a Service that is gone goes unnoticed", tampering{onChanges: func(c *source.Changes) {
			maps.DeleteFunc(c.Services, func(_ key, s *source.WatchedService) bool { return s == nil })
		}}},
		{"comes to rest", "every step writes", tampering{onOutput: func(out *agenda.Output) {
			if writes++; writes%7 == 0 {
				out.Send(&agenda.Write{
					Verb: agenda.Patch, Object: &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}},
					Patch: fmt.Appendf(nil, `{"metadata": {"annotations": {"count": "%d"}}}`, writes), Done: func(runtime.Object, error) {},
				})
			}
		}}},
		{"routes are right", "no route is withdrawn", tampering{onAnnounce: func(a *decide.Announcements) {
			if a.BGP != nil {
				for _, changed := range a.BGP.Routes {
					maps.DeleteFunc(changed, func(_ netip.Prefix, attributes *routes.Attributes) bool { return attributes == nil })
				}
			}
		}}},
		{"one node answers", "a node goes on answering for what it lost", tampering{onElected: func(e *decide.Elected) { e.Withdrawn = nil }}},
		{"packets pass", "IPv6 gets no rules", tampering{onForward: func(c *dataplane.Change) {
			maps.DeleteFunc(c.Addresses, func(ip netip.Addr, _ *dataplane.Address) bool { return ip.Is6() })
		}}},
		{"egress has its address", "no node hears of another's ports", tampering{onForward: func(c *dataplane.Change) {
			for _, address := range c.Addresses {
				if address != nil {
					address.Egress = nil
				}
			}
		}}},
		{"no rule outlives its plan", "no address is removed", tampering{onForward: func(c *dataplane.Change) {
			maps.DeleteFunc(c.Addresses, func(_ netip.Addr, a *dataplane.Address) bool { return a == nil })
		}}},
		{"direct connections last", "a pod that is not ready is forgotten", tampering{onForward: func(c *dataplane.Change) {
			for _, service := range c.Services {
				if service != nil {
					for _, pods := range service.PodSets {
						pods.Endpoints = slices.DeleteFunc(slices.Clone(pods.Endpoints), func(e dataplane.Endpoint) bool { return !e.Chosen })
					}
				}
			}
		}}},
	} {
		t.Run(planted.fault, func(t *testing.T) {
			t.Parallel()
			const most = 100
			for seed := range uint64(most) {
				if _, _, err := play(newHistory(1+seed), planted.tampering); violated(err) == planted.invariant {
					t.Logf("-seed %d: %v", 1+seed, err)
					return
				}
			}
			t.Errorf("in %d histories, %q never caught it", most, planted.invariant)
		})
	}
}
