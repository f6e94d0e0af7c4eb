package cni

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestEgressOnCalicoIPTables(t *testing.T) {
	start(t, lab.Options{CNI: &calico{t: t}, Proxy: lab.IPTables, Programs: []string{"ipset", "unshare"}}).egressUnderAPolicy()
}

func TestEgressOnCalicoEBPF(t *testing.T) {
	start(t, lab.Options{CNI: &calico{t: t, eBPF: true}, Proxy: lab.NoProxy, Programs: []string{"ipset", "unshare", "iptables", "bpftool"}}).egressUnderAPolicy()
}

// egressUnderAPolicy has pods call out from their Service's address, and then lets a NetworkPolicy allow one port only.
func (c *cluster) egressUnderAPolicy() {
	const allowed, denied = 25, 587
	c.Outside.AnswerProbes()
	callers := slices.DeleteFunc(slices.Clone(c.backends), func(b *backend) bool { return b.mode != "direct" })
	callsOut := func(b *backend, port uint16) {
		c.Eventually(func() error {
			if answer, err := b.pod.Probe(lab.TCP, c.Outside.V4, port); err != nil || answer.Source.Addr() != b.address {
				return fmt.Errorf("%s calls port %d from %s, want %s: %w", b.pod.Name, port, answer.Source, b.address, err)
			}
			return nil
		})
	}
	for _, b := range callers {
		c.Annotate(b.pod.Name, v1beta1.AnnotationEgress, "true")
		callsOut(b, denied)
	}
	c.enforce(policy{"one-port-out", fmt.Sprintf("{ports: PORTS}], egress: [{ports: [{port: %d}]}]", allowed), true}, firstMarkerPort+1)
	for _, b := range callers {
		callsOut(b, allowed)
		b.pod.NoAnswer(lab.TCP, c.Outside.V4, denied)
	}
}
