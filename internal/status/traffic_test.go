package status

import (
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

func TestTrafficAsText(t *testing.T) {
	now := time.Unix(1e9, 0).UTC()
	s := Service{Ready: true, Pods: []Pod{{Name: "rtp-0", Node: "node-2", Addresses: []string{"10.0.0.1", "fd00::1"}}}}
	half := v1beta1.TrafficCounts{PacketsIn: 2500, BytesIn: 500000, PacketsOut: 100, BytesOut: 6000, Connections: 1}
	s.setTraffic(now, map[string]*v1beta1.NodeTraffic{
		"node-1": {Milliseconds: 2000, IdleMilliseconds: new(int64(3000)), Steered: v1beta1.TrafficCounts{PacketsIn: 5000}, Dropped: map[string]int64{"source_range": 7}},
		"node-2": {
			Milliseconds: 2000, IdleMilliseconds: new(int64(2000)), Pods: map[string]v1beta1.TrafficCounts{"10.0.0.1": half, "fd00::1": half},
			Served: v1beta1.TrafficCounts{PacketsIn: 5000, BytesIn: 1000000, PacketsOut: 200, BytesOut: 12000, Connections: 2},
		},
		"node-3": {Milliseconds: 2000},
		"node-4": nil,
	}, 0)
	const want = `
--- 01:46:40  Ready

Traffic:
  A packet last arrived 2s ago, at node-2.

NODE    CONNECTIONS/S  PACKETS/S IN  OUT  BYTES/S IN  OUT  STEERED/S  DROPPED/S
node-1  0              0             0    0           0    2.5k       3.5 source_range
node-2  1              2.5k          100  500k        6k   0          0

POD    CONNECTIONS/S  PACKETS/S IN  OUT  BYTES/S IN  OUT
rtp-0  1              2.5k          100  500k        6k

Notes:
  Traffic is not shown for node-4: no answer came from the speaker there.
`
	if got := s.Update(now); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestSilencePointsOutsideOnlyIfEveryNodeWasHeard(t *testing.T) {
	for _, unasked := range []int{0, 1} {
		s := Service{Ready: true}
		s.setTraffic(time.Now(), map[string]*v1beta1.NodeTraffic{"node-1": {WatchedMilliseconds: 600000}, "node-2": {WatchedMilliseconds: 90000}}, unasked)
		if text := s.String(); !strings.Contains(text, "Nothing has arrived in the 1m30s") || strings.Contains(text, "outside the cluster") != (unasked == 0) {
			t.Errorf("got\n%s", text)
		}
	}
}
