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

func TestAChainThatAcceptsNoNewFlowIsReported(t *testing.T) {
	r := driver.NewRig(t)
	a := r.Agents[0]
	r.Apply(newService("rtp", nat, "16384-32767/udp", "a2"))
	equal(t, "the faults before", checkNow(t, a), "")
	r.Entry.Run(t, "nft", "add table inet firewall { chain through { type filter hook forward priority 10; policy drop; ct state established,related accept; }; }")
	r.Await(0, "the fault", func() bool { return a.FaultList() == reasonForwardingBlocked })
	equal(t, "the chain is named", strings.Contains(a.Faults()[0].Message, "inet firewall through"), true)
	r.Entry.Run(t, "nft", "delete table inet firewall")
	equal(t, "the faults after", checkNow(t, a), "")
}
