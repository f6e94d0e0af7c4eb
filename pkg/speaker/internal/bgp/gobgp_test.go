package bgp

import (
	"os"
	"strings"
	"testing"
)

// GoBGP's API promises none of what is listed here, so an upgrade must not pass unread.
func TestGoBGPIsTheVersionThatWasRead(t *testing.T) {
	const read = "github.com/osrg/gobgp/v3 v3.37.0\n"
	modules, err := os.ReadFile("../../../../go.mod")
	must(t, err)
	if !strings.Contains(string(modules), read) {
		t.Errorf(`go.mod no longer has %sCheck these in the new pkg/server, run TestWithRealRouters, and then name the new version here:
 - each message and field that events.observe reads is still logged
 - "try to connect" is logged before each dial, on the dialing goroutine, with no lock taken
 - DeletePeer cancels that dial, and does not wait for it
 - "skipped asn negotiation" is logged before any route is sent
 - the cause of an end is logged before WatchEvent tells of it
 - the connection is a descriptor of this process, for findSocket and tcpSocket.isOurs
 - a TimingHook runs between operations, for serverPool.alone`, read)
	}
}
