package apps

import (
	"fmt"
	"net/netip"
	"regexp"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

const (
	firstRelayPort, relayPortsPerPod = 49152, 500
	turnPeerPort                     = 3480
	turnMessages                     = 10
)

func TestTURNRelaysOnBothPods(t *testing.T) {
	l := lab.Start(t, lab.Options{Programs: []string{"turnserver", "turnutils_uclient", "turnutils_peer"}})
	l.Apply(lab.BGP)
	addresses := expose(l, "turn",
		"lb-controller.dev/ports: 49152-50151/udp, lb-controller.dev/ports-per-pod: '500'",
		"{name: udp, port: 3478, protocol: UDP}, {name: tcp, port: 3478}")
	serve(l, "turn", startTURN(t, l, 0, addresses), startTURN(t, l, 1, addresses))
	wantRelayOnBothPods(t, l, addresses, relayPortsPerPod)
}

func startTURN(t *testing.T, l *lab.Lab, ordinal int, addresses []netip.Addr) *lab.Pod {
	t.Helper()
	pod := server(l, fmt.Sprint("turn-", ordinal), l.Nodes[ordinal])
	first := firstRelayPort + ordinal*relayPortsPerPod
	for _, address := range addresses {
		local := pod.AddrFor(address).String()
		l.Process(pod.Namespace, "turnserver-"+local, "turnserver", "-n", "--no-cli", "--no-tls", "--no-dtls",
			"-l", "stdout", "--pidfile", local+".pid", "--db", local+".db", "--relay-threads", "0",
			"-L", local, "-E", local, "-X", address.String()+"/"+local,
			"--min-port", fmt.Sprint(first), "--max-port", fmt.Sprint(first+relayPortsPerPod-1), "-a", "-u", "u:p", "-r", "lab").Start()
	}
	waitListening(t, l, pod, 3478, 2*len(addresses))
	return pod
}

// wantRelayOnBothPods has many clients, over UDP and TCP, exchange messages with one outside peer.
func wantRelayOnBothPods(t *testing.T, l *lab.Lab, addresses []netip.Addr, portsPerPod int) {
	t.Helper()
	const clients = 16
	peer := l.Outside.From(lab.Sources - 1)
	heard := peer.CaptureUDP()
	l.Process(peer.Namespace, "peer", "turnutils_peer", "-p", fmt.Sprint(turnPeerPort), "-L", peer.V4.String(), "-L", peer.V6.String()).Start()
	together(t, clients*len(addresses), func(i int) error {
		return relay(l.Outside.From(i/len(addresses)), addresses[i%len(addresses)], peer, i >= clients*len(addresses)/2)
	})

	// The relay port tells which pod a message went through.
	relayed := map[netip.Addr][2]int{}
	for _, d := range heard() {
		ordinal := (int(d.From.Port()) - firstRelayPort) / portsPerPod
		if d.From.Port() < firstRelayPort || ordinal > 1 {
			t.Fatalf("the peer heard from %s, which is not a relay port", d.From)
		}
		counts := relayed[d.From.Addr()]
		counts[ordinal]++
		relayed[d.From.Addr()] = counts
	}
	t.Logf("messages by address and pod: %v", relayed)
	for _, address := range addresses {
		if counts := relayed[address]; counts[0] == 0 || counts[1] == 0 || counts[0]+counts[1] != clients*turnMessages {
			t.Errorf("the peer heard %v; want %d messages from %s, through both pods", relayed, clients*turnMessages, address)
		}
	}
}

var turnTotals = regexp.MustCompile(`tot_send_msgs=(\d+), tot_recv_msgs=(\d+)`)

func relay(client lab.Client, server netip.Addr, peer lab.Client, overTCP bool) error {
	args := []string{"-u", "u", "-w", "p", "-c", "-n", fmt.Sprint(turnMessages),
		"-L", client.AddrFor(server).String(), "-e", peer.AddrFor(server).String(), "-r", fmt.Sprint(turnPeerPort)}
	if server.Is6() {
		args = append(args, "-x")
	}
	if overTCP {
		args = append(args, "-t")
	}
	out, err := output(client, "turnutils_uclient", append(args, server.String())...)
	if err != nil {
		return err
	}
	// It exits 0 even when nothing came back.
	totals, want := turnTotals.FindAllStringSubmatch(out, -1), fmt.Sprint(turnMessages)
	if len(totals) == 0 || totals[len(totals)-1][1] != want || totals[len(totals)-1][2] != want {
		return fmt.Errorf("turnutils_uclient %v did not get %s messages back:\n%s", args, want, out)
	}
	return nil
}
