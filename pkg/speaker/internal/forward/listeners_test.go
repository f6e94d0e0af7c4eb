package forward

import (
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

const (
	nat    = v1beta1.ForwardingNAT
	direct = v1beta1.ForwardingDirect
	proxy  = v1beta1.ForwardingProxy
)

func TestRangesAndMixedProtocols(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a1 a2", 5060, 16383, 16384, 20000, 32767, 32768)
		s := newService("sip", mode, "spec:5060/tcp+udp 16384-32767/udp", "")
		for i, pod := range []string{"a1", "a2"} {
			s.pods = pod
			r.apply(s)
			c := r.client(f, i+1)
			c.reaches(t, "tcp", vip.at(f, 5060), pod, 5060)
			for _, port := range []uint16{5060, 16384, 20000, 32767} {
				a := c.reaches(t, "udp", vip.at(f, port), pod, port)
				equal(t, pod+" sees the client", a.source.Addr() == c.source.Addr(), mode == direct || pod == "a1")
			}
			c.isRefused(t, "udp", vip.at(f, 16383))
			c.isRefused(t, "udp", vip.at(f, 32768))
			c.isRefused(t, "tcp", vip.at(f, 20000))
		}
	})
}

func TestRulesetIsListable(t *testing.T) {
	r := newRig(t)
	s := newService("sip", direct, "spec:5060->5080/tcp+udp 16384-32767/udp 100-101->200-201/tcp", "a1 a2")
	s.SourceRanges, s.ExternalLocal = []string{"198.51.100.0/24", "2001:db8:c::/64"}, true
	r.apply(s)
	r.serve("a1", 20000)
	r.client(0, 1).ask(t, "udp", vip.at(0, 20000))
	listing := r.entry.Run(t, "nft", "list", "ruleset")
	if !strings.Contains(listing, "203.0.113.10 . udp . 16384-32767") || strings.Contains(listing, "Error") {
		t.Errorf("nft list ruleset gave:\n%s", listing)
	}
	r.entry.Run(t, "nft", "--json", "list", "ruleset")
}
