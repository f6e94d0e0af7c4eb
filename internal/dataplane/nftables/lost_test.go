package nftables

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/conntrack"
)

func TestALostPodKeepsOnlyItsConnections(t *testing.T) {
	r := dataplanetest.NewResolver("node1")
	r.SetService(newService("s", nat, "1000-1999/tcp+udp+sctp", "a2 a3").On("node1", "node1"))
	r.SetLostNodes(map[string]bool{"node2": true})
	var state dataplane.State
	state.Apply(r.Resolve())
	client := dataplanetest.Outsider(1).At(0, 4000)
	for protocol, want := range map[uint8]bool{unix.IPPROTO_TCP: false, unix.IPPROTO_SCTP: false, unix.IPPROTO_UDP: true} {
		flow := conntrack.Flow{
			Protocol: protocol, Source: client, Destination: vip.At(0, 1000), NewSource: client, NewDestination: dataplanetest.AddrsOf("a2").At(0, 1000), Answered: true,
		}
		equal(t, fmt.Sprint("deleting a flow of protocol ", protocol), wrongInbound(flow, &state, removal{}), want)
	}
}
