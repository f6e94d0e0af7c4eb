package nftables

import (
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

func TestOverVXLAN(t *testing.T) {
	driver.EachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.Overlay()
		r.Serve("a2", 5060)
		r.Apply(newService("sip", mode, "5000-5999/tcp+udp", "a2"))
		c, home := r.Client(f, 1), r.Agents[1]
		if mode == direct {
			equal(t, "the faults", checkNow(t, home), reasonForwardingBlocked)
			equal(t, "the cure is named", strings.Contains(home.Faults()[0].Message, "conf/vx.1/rp_filter"), true)
			if f == 0 {
				c.IsDropped(t, "udp", vip.At(f, 5060))
			}
			r.Nodes[1].Sysctl(t, "net.ipv4.conf.all.rp_filter=2")
			defer r.Nodes[1].Sysctl(t, "net.ipv4.conf.all.rp_filter=1")
		}
		equal(t, "the faults", checkNow(t, home), "")
		defer r.ForgetMTUs()
		_, err := exchange(c.Connect(t, "tcp", vip.At(f, 5060)), 3000, patience)
		must(t, err)
		c.Reaches(t, "udp", vip.At(f, 5060), "a2", 5060)
	})
}

func TestAnotherTableThatDropsIsReported(t *testing.T) {
	for name, c := range map[string]struct {
		chain      string
		mode       v1beta1.Forwarding
		needsProof bool
	}{
		"by policy":         {"policy drop; ct state established,related accept;", nat, false},
		"by a rule, nat":    {"udp dport 20000 drop;", nat, true},
		"by a rule, direct": {"udp dport 20000 drop;", direct, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := driver.NewRig(t)
			a := r.Agents[0]
			check := func(traffic func()) string {
				traffic()
				return checkNow(t, a)
			}
			served := func() { r.Client(0, 1).Ask(t, "udp", vip.At(0, 20000)) }
			r.Serve("a2", 20000)
			r.Apply(newService("rtp", c.mode, "16384-32767/udp", "a2"))
			equal(t, "the faults before", check(served), "")

			r.Entry.Run(t, "nft", "add table inet firewall { chain through { type filter hook forward priority 10; "+c.chain+" }; }")
			if c.needsProof {
				check(func() {
					for n := range lostBeforeBlocked {
						_, _ = r.Client(0, n+2).Try("udp", vip.At(0, 20000), silence/10)
					}
				})
			}
			r.Await(0, "the fault", func() bool { return a.FaultList() == reasonForwardingBlocked })
			equal(t, "the chain is named", strings.Contains(a.Faults()[0].Message, "inet firewall through"), !c.needsProof)

			r.Entry.Run(t, "nft", "delete table inet firewall")
			equal(t, "the faults after", check(served), "")
		})
	}
}
