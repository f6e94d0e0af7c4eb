package core

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/config"
)

func TestExchangeOutlivesACrashBetweenItsWrites(t *testing.T) {
	for _, written := range []string{"a", "b"} {
		t.Run("only the plan of "+written+" was stored", func(t *testing.T) {
			const pool = "192.0.2.1-192.0.2.2"
			f := newFixture(t, pool)
			f.apply("a", 80, "")
			f.apply("b", 80, "")
			f.store("a", "b")
			edit := func(f *fixture) {
				f.apply("a", 80, asksFor("192.0.2.2"), "192.0.2.1")
				f.apply("b", 80, asksFor("192.0.2.1"), "192.0.2.2")
			}
			edit(f)
			f.store(written)

			next := newFixture(t, pool)
			next.apply("waits", 80, "")
			edit(next)
			next.restore(f)
			next.step()
			next.has("a", "192.0.2.2")
			next.has("b", "192.0.2.1")
			if plan := next.entry("waits").Plan; plan != nil {
				t.Errorf("a third Service took %v", plan.Addresses)
			}
		})
	}
}

func TestAdoptedNodeAddressOutlivesARestoreWithoutStatus(t *testing.T) {
	const pool, own = "192.0.2.1-192.0.2.2", "192.0.2.11"
	start := func() *fixture {
		f := newFixture(t, pool)
		f.changes.Nodes[theNode].Internal = []netip.Addr{netip.MustParseAddr(own)}
		return f
	}
	f := start()
	f.apply("a", 80, "", own)
	f.store("a")

	next := start()
	next.apply("a", 80, "")
	next.restore(f)
	next.step()
	next.has("a", own)
}

func TestStoredPlansHoldAllThatARestartNeeds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, after := newFixture(t, "192.0.2.10-192.0.2.19"), newFixture(t, "192.0.2.10-192.0.2.19")
		var names []string
		for i := range 6 {
			entries := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{
				"auto->8000/tcp", "auto->7995-8004/udp", "auto->9000/tcp+udp", "1000-1999->5000-5999/tcp", "8000/sctp",
			}), 0, 4, rapid.ID).Draw(t, "ports")
			protocol := rapid.SampledFrom([]corev1.Protocol{"TCP", "UDP"}).Draw(t, "protocol")
			annotations := fmt.Sprintf("annotations: {%s: %q, %s: %q, %s: %q}", v1beta1.AnnotationPorts, strings.Join(entries, ","),
				v1beta1.AnnotationPool, rapid.SampledFrom([]string{"", "lan", "nodes"}).Draw(t, "pool"),
				v1beta1.AnnotationSharingKey, rapid.SampledFrom([]string{"", "k"}).Draw(t, "key"))
			names = append(names, fmt.Sprint("s", i))
			before.apply(names[i], 8000, annotations).Spec.Ports[0].Protocol = protocol
			after.apply(names[i], 8000, annotations).Spec.Ports[0].Protocol = protocol
		}
		before.configure(config.KindPool, "nodes", "nodeAddresses: {}")
		after.configure(config.KindPool, "nodes", "nodeAddresses: {}")
		before.store(names...)
		if before.stored["s0"] == nil {
			t.Fatalf("the first Service has no plan: %+v", before.entry("s0"))
		}
		for order, name := range rapid.Permutation(names).Draw(t, "order") {
			if lb := before.stored[name]; lb != nil {
				lb.CreationTimestamp = metav1.NewTime(time.Unix(int64(order), 0))
			}
		}
		after.restore(before)
		after.step()
		for name, w := range after.waiting {
			t.Fatalf("after a restart %s is written: %+v", name, w.Object)
		}
	})
}
