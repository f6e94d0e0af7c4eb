package dataplanetest

import (
	"fmt"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

// PodsOf asks from the clients first to last, each on a new flow.
func (r *Rig) PodsOf(f Family, first, last int, port uint16) map[int]string {
	r.t.Helper()
	pods := map[int]string{}
	for n := first; n <= last; n++ {
		pods[n] = r.Client(f, n).Ask(r.t, "udp", VIP.At(f, port)).Pod
	}
	return pods
}

func count(pods map[int]string, name string) (n int) {
	for _, pod := range pods {
		if pod == name {
			n++
		}
	}
	return n
}

// SameClients checks that each client has the pod that it had.
func SameClients(t *testing.T, when string, got, want map[int]string) {
	t.Helper()
	Equal(t, "the clients' pods "+when, fmt.Sprint(got), fmt.Sprint(want))
}

func (b behaviour) OneClientOnePod(t *testing.T) {
	b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 a2 a3", 21, 30000, 30001, 30002)
		r.Apply(NewService("ftp", mode, "spec:21/tcp 30000-30999/tcp+udp", "a1 a2 a3"))
		pods := r.PodsOf(f, 1, 30, 30000)
		for _, pod := range []string{"a1", "a2", "a3"} {
			Equal(t, pod+" has clients", count(pods, pod) > 0, true)
		}
		for n, pod := range pods {
			r.Client(f, n).Reaches(t, "tcp", VIP.At(f, 21), pod, 21)
		}
		r.EnterAt(1)
		SameClients(t, "through another node", r.PodsOf(f, 1, 30, 30001), pods)
	})
}

func (b behaviour) ScaleUpAndDrain(t *testing.T) {
	b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 a2 a3", 30000, 30001, 30002, 30003, 30004)
		s := NewService("sip", mode, "30000-30999/udp", "a1")
		r.Apply(s)
		early := r.PodsOf(f, 1, 10, 30000)
		s.Pods = "a1 a2"
		r.Apply()
		SameClients(t, "after a second pod came", r.PodsOf(f, 1, 10, 30001), early)
		before := r.PodsOf(f, 1, 90, 30002)

		s.Pods = "a1 a2 a3"
		r.Apply()
		r.Entry.Run(t, "conntrack", "-F")
		SameClients(t, "after a third pod came", r.PodsOf(f, 1, 90, 30000), before)

		s.Pods = "a1- a2 a3"
		r.Apply()
		SameClients(t, "while a1 drains", r.PodsOf(f, 1, 90, 30001), before)
		Equal(t, "new clients of the draining pod", count(r.PodsOf(f, 100, 130, 30001), "a1"), 0)

		s.Pods = "a2 a3"
		r.Apply()
		after := r.PodsOf(f, 1, 90, 30003)
		for n, pod := range before {
			if after[n] == "a1" || pod == "a2" && after[n] != pod {
				t.Errorf("client %d went from %s to %s when a1 had gone", n, pod, after[n])
			}
		}
		s.Pods = "a1 a2 a3"
		r.Apply()
		SameClients(t, "after a1's address came back", r.PodsOf(f, 1, 90, 30004), after)
	})
}

func (b behaviour) OnlyDrainingPodsStillServe(t *testing.T) {
	r := b.driver.NewRig(t)
	r.Serve("a1 a2", 53)
	r.Apply(NewService("dns", nat, "spec:53/tcp+udp", "a1- a2?"))
	Equal(t, "clients of a1", count(r.PodsOf(0, 1, 10, 53), "a1"), 10)
}

func (b behaviour) Affinity(t *testing.T) {
	b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 a2 a3", 53)
		for _, c := range []struct {
			listeners string
			affinity  v1beta1.Affinity
			seconds   int32
			pods      int
		}{
			{"spec:53/tcp", "", 0, 3}, {"spec:53/tcp", "", 10800, 1}, {"spec:53/tcp", v1beta1.AffinityClient, 0, 1},
			{"50-59/tcp", "", 0, 1}, {"50-59/tcp", v1beta1.AffinityFlow, 0, 3},
		} {
			s := NewService("dns", mode, c.listeners, "a1 a2 a3")
			s.Affinity, s.AffinitySeconds = c.affinity, c.seconds
			r.Apply(s)
			pods := map[string]bool{}
			for range 60 {
				pods[r.Client(f, 1).Ask(t, "tcp", VIP.At(f, 53)).Pod] = true
			}
			Equal(t, fmt.Sprint("pods that one client met with ", c), len(pods), c.pods)
		}
	})
}
