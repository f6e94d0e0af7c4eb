package cni

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/trace"
)

func TestTraceOnCalicoIPTables(t *testing.T) {
	c := start(t, lab.Options{CNI: &calico{t: t}, Proxy: lab.IPTables, Programs: []string{"ipset", "unshare"}})
	c.traceUnderPolicies(func(last trace.Step) bool { return last.Table == "ip filter" && strings.HasPrefix(last.Chain, "cali-") }, "nat", "direct", "proxy")
}

// The policy is enforced where netfilter does not see it, and the proxy's connections are not counted.
func TestTraceOnCalicoEBPF(t *testing.T) {
	c := start(t, lab.Options{CNI: &calico{t: t, eBPF: true}, Proxy: lab.NoProxy, Programs: []string{"ipset", "unshare", "iptables", "bpftool"}})
	c.traceUnderPolicies(func(trace.Step) bool { return true }, "nat", "direct")
}

// traceUnderPolicies has a real NetworkPolicy deny the client. namesIt checks the failed step, and the judged modes must say Unanswered.
// The others are an eBPF proxy's, which hides a packet from the entry node on.
func (c *cluster) traceUnderPolicies(namesIt func(trace.Step) bool, judged ...string) {
	t := c.t
	c.Router.RunInput(t, "table inet leaks { chain in { type filter hook prerouting priority 0; meta l4proto tcp th dport 288-307 counter; }; }", "nft", "-f", "-")
	follow := func(b *backend) (result trace.Result, last trace.Step) {
		out, _ := c.CLI("trace", b.pod.Name, "--from", c.Outside.V4.String(), "--port", "5060/tcp", "-o", "json")
		if json.Unmarshal([]byte(out), &result) != nil {
			t.Fatalf("tracing %s: %s", b.pod.Name, out)
		}
		return result, result.Steps[len(result.Steps)-1]
	}
	for _, b := range c.backends {
		if r, _ := follow(b); !r.GotThrough || r.Pod != b.pod.Name || r.PodNode != b.pod.Node.Name {
			t.Errorf("with no policy:\n%s", r)
		}
	}

	c.enforce(otherClients, firstMarkerPort+1)
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for _, b := range c.backends {
		clients.Go(func() {
			for ctx.Err() == nil {
				_, _ = c.Outside.Probe(lab.TCP, b.address, sipPort)
				time.Sleep(200 * time.Millisecond)
			}
		})
	}
	for _, b := range c.backends {
		r, last := follow(b)
		seenLast := b.pod.Node.Name
		if !slices.Contains(judged, b.mode) {
			seenLast = r.EntryNode
		}
		if t.Logf("\n%s", r); r.GotThrough || last.Node != seenLast || !strings.Contains(last.Cure, "NetworkPolic") || !namesIt(last) {
			t.Errorf("the policy that denies the client of %s is not named", b.pod.Name)
		}
	}
	for _, b := range c.backends {
		if slices.Contains(judged, b.mode) {
			c.WaitCondition(b.pod.Name, v1beta1.ConditionDegraded, true, "Unanswered", b.pod.Node.Name)
		}
	}
	if leaks := c.Router.Run(t, "nft", "list", "table", "inet", "leaks"); !strings.Contains(leaks, "packets 0 ") {
		t.Errorf("an answer has left the cluster:\n%s", leaks)
	}
}
