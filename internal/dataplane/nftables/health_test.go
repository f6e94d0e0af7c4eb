package nftables

import (
	"strings"
	"testing"
)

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
