package apps

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

const (
	// Each side plays half a second, in packets of 20 ms.
	rtpPackets, rtpHeaderLen, rtpPayloadLen = 25, 12, 160
	callerRTPPort                           = 6000
)

// sipp's names for UDP and TCP.
var transports = []string{"u1", "t1"}

func TestSIPCalls(t *testing.T) {
	for forwarding, podCount := range map[string]int{"": 2, "nat": 1} {
		t.Run(cmp.Or(forwarding, "default"), func(t *testing.T) {
			l := lab.Start(t, lab.Options{Programs: []string{"sipp"}})
			l.Apply(lab.Layer2)
			addresses := expose(l, "sip", "lb-controller.dev/ports: 16384-32767/udp, lb-controller.dev/forwarding: '"+forwarding+"'",
				"{name: udp, port: 5060, protocol: UDP}, {name: tcp, port: 5060}")
			var pods []*lab.Pod
			heard := map[string]func() []lab.Datagram{}
			for i := range podCount {
				pod := server(l, fmt.Sprint("sip-", i), l.Nodes[i+1])
				startCallees(t, l, pod, addresses)
				pods, heard[pod.Name] = append(pods, pod), pod.CaptureUDP()
			}
			serve(l, "sip", pods...)

			for _, address := range addresses {
				calls := make([]*call, 8*podCount)
				for i := range calls {
					calls[i] = newCall(l, l.Outside.From(i), transports[i%2], address)
				}
				together(t, len(calls), func(i int) error { return calls[i].place() })
				answered := map[string]int{}
				for _, c := range calls {
					c.checkMedia(t, heard)
					answered[c.pod]++
				}
				if len(answered) != podCount {
					t.Errorf("calls to %s were answered by %v; want every pod", address, answered)
				}
			}
		})
	}
}

// audio is a recording that names its speaker in every packet.
func audio(speaker string) string {
	return string(bytes.Repeat(fmt.Appendf(nil, "%-*s", rtpPayloadLen, speaker), rtpPackets))
}

func scenario(name string) string { return filepath.Join(lab.Root(), "e2e/apps/testdata", name) }

func startCallees(t *testing.T, l *lab.Lab, pod *lab.Pod, addresses []netip.Addr) {
	t.Helper()
	dir := filepath.Dir(l.WriteFile(pod.Name+"/audio", audio(pod.Name)))
	for _, address := range addresses {
		// One plays from the start of the range, and the other from among the NodePorts, whose
		// conntrack entries kube-proxy deletes.
		for i, firstPort := range []int{16384, 32000} {
			local := pod.AddrFor(address).String()
			callee := l.Process(pod.Namespace, fmt.Sprint("sipp-", local, "-", transports[i]), "sipp",
				"-sf", scenario("callee.xml"), "-nostdin", "-t", transports[i], "-i", local, "-p", "5060", "-bind_local",
				"-mi", local, "-mp", fmt.Sprint(firstPort), "-key", "address", address.String(), "-key", "pod", pod.Name)
			callee.Dir = dir
			callee.Start()
		}
	}
	waitListening(t, l, pod, 5060, 2*len(addresses))
}

type call struct {
	caller    lab.Client
	transport string
	service   netip.Addr
	dir       string
	heard     func() []lab.Datagram

	// From the callee's answer.
	pod     string
	rtpPort uint16
}

func newCall(l *lab.Lab, caller lab.Client, transport string, service netip.Addr) *call {
	source := caller.AddrFor(service).String()
	return &call{
		caller: caller, transport: transport, service: service, heard: caller.CaptureUDP(),
		dir: filepath.Dir(l.WriteFile(source+"/audio", audio(source))),
	}
}

func (c *call) place() error {
	source := c.caller.AddrFor(c.service).String()
	cmd := c.caller.Command("sipp", netip.AddrPortFrom(c.service, 5060).String(), "-sf", scenario("caller.xml"), "-nostdin",
		"-t", c.transport, "-i", source, "-p", "5061", "-bind_local", "-mi", source, "-mp", fmt.Sprint(callerRTPPort),
		"-key", "address", source, "-m", "1", "-timeout", "30", "-timeout_error", "-trace_logs", "-log_file", "answer")
	cmd.Dir = c.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("the %s call from %s: %w\n%s", c.transport, source, err, out)
	}
	answer, err := os.ReadFile(filepath.Join(c.dir, "answer"))
	if err == nil {
		_, err = fmt.Sscan(string(answer), &c.pod, &c.rtpPort)
	}
	return err
}

// checkMedia looks at the packets at both ends, since sipp succeeds without any.
func (c *call) checkMedia(t *testing.T, heardByPods map[string]func() []lab.Datagram) {
	t.Helper()
	source, media := c.caller.AddrFor(c.service), netip.AddrPortFrom(c.service, c.rtpPort)
	var callerMedia netip.AddrPort
	down := spokenBy(c.pod, c.heard())
	for _, d := range down {
		if callerMedia = d.To; d.From != media {
			t.Fatalf("%s heard %s from %s; want %s", source, c.pod, d.From, media)
		}
	}
	if len(down) != rtpPackets {
		t.Errorf("%s heard %d of the %d packets of %s", source, len(down), rtpPackets, c.pod)
	}
	for pod, heard := range heardByPods {
		up, want := spokenBy(source.String(), heard()), 0
		if pod == c.pod {
			want = rtpPackets
		}
		if len(up) != want {
			t.Errorf("%s, whose call %s answered, was heard by %s in %d packets; want %d", source, c.pod, pod, len(up), want)
		}
		for _, d := range up {
			if d.From != callerMedia || d.To.Port() != c.rtpPort {
				t.Fatalf("%s heard %s on port %d; want %s on %d", pod, d.From, d.To.Port(), callerMedia, c.rtpPort)
			}
		}
	}
}

func spokenBy(speaker string, datagrams []lab.Datagram) (packets []lab.Datagram) {
	for _, d := range datagrams {
		if len(d.Payload) == rtpHeaderLen+rtpPayloadLen && string(bytes.TrimSpace(d.Payload[rtpHeaderLen:])) == speaker {
			packets = append(packets, d)
		}
	}
	return packets
}
