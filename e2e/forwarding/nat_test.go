package forwarding

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestRangesOnTheClusterIP(t *testing.T) {
	eachProxy(t, func(t *testing.T, l *lab.Lab) {
		pods := []*lab.Pod{l.AddPod("ftp-0", l.Nodes[0]), l.AddPod("ftp-1", l.Nodes[1])}
		client := l.AddPod("client", l.Nodes[2])
		l.Apply(service("ftp", "ClusterIP", "ports=30000-30999/tcp+udp, 100-109->200-209/tcp"))
		l.WaitCondition("ftp", "Ready", true, "")
		client.Node.WaitPods(pods...)
		for _, text := range l.Service("ftp").Spec.ClusterIPs {
			ip := netip.MustParseAddr(text)
			for _, from := range []lab.Client{client.Client, client.Node.Client} {
				control := from.Answers(lab.TCP, ip, 5060)
				for port, podPort := range map[uint16]uint16{5060: 5060, 30000: 30000, 30999: 30999, 105: 205} {
					if a := from.Answers(lab.TCP, ip, port); a.Pod != control.Pod || a.Port != podPort {
						t.Errorf("port %d reached %s:%d, want %s:%d", port, a.Pod, a.Port, control.Pod, podPort)
					}
				}
				from.Answers(lab.UDP, ip, 30500)
			}
			client.NoAnswer(lab.TCP, ip, 29999, 31000)
		}
	})
}

func TestProxyServiceRefusesTheRest(t *testing.T) {
	eachProxy(t, func(_ *testing.T, l *lab.Lab) {
		l.AddPod("web", l.Nodes[0])
		l.Apply(balancer("web", "forwarding=proxy"))
		for _, vip := range l.WaitReady("web") {
			l.Outside.WaitAnswer(lab.TCP, vip, 5060)
			l.Outside.WaitAnswer(lab.UDP, vip, 5060)
			for _, protocol := range []lab.Protocol{lab.TCP, lab.UDP} {
				l.Eventually(func() error {
					if _, err := l.Outside.Probe(protocol, vip, 22); !lab.Refused(err) {
						return fmt.Errorf("%s port 22 gave %w, want a refusal", protocol, err)
					}
					return nil
				})
			}
		}
	})
}

func TestWholeAddressCarriesOtherProtocols(t *testing.T) {
	const sctp, experimental = 132, 253
	init := []byte{0x0f, 0xa0, 0x96, 0x0c, 12: 1, 15: 20, 19: 7, 21: 1, 25: 1, 27: 1, 31: 1}
	binary.LittleEndian.PutUint32(init[8:], crc32.Checksum(init, crc32.MakeTable(crc32.Castagnoli)))

	l := lab.Start(t, lab.Options{})
	l.Apply(lab.Layer2)
	for _, mode := range []string{"nat", "direct"} {
		pod := l.AddPod(mode, l.Nodes[1])
		l.Apply(balancer(mode, "ports=all", "forwarding="+mode))
		for _, vip := range l.WaitReady(mode) {
			l.Outside.Answers(lab.TCP, vip, 65535)
			for protocol, payload := range map[int][]byte{sctp: init, experimental: []byte("hello")} {
				network := fmt.Sprintf("ip%d:%d", 4+vip.BitLen()/64, protocol)
				atPod, err := pod.ListenPacket(network, pod.AddrFor(vip).String())
				must(t, err)
				atClient, err := l.Outside.ListenPacket(network, l.Outside.AddrFor(vip).String())
				must(t, err)
				_, err = atClient.WriteTo(payload, &net.IPAddr{IP: vip.AsSlice()})
				must(t, err)
				must(t, atPod.SetReadDeadline(time.Now().Add(lab.Patience)))
				buffer := make([]byte, 100)
				size, from, err := atPod.ReadFrom(buffer)
				if err != nil || string(buffer[:size]) != string(payload) || from.String() != l.Outside.AddrFor(vip).String() {
					t.Errorf("%s, %s: the pod got %x from %v: %v", mode, network, buffer[:size], from, err)
				}
				atPod.Close()
				atClient.Close()
			}
		}
	}
}

func TestCallKeepsItsPodAndNodeThroughScaleUpAndDrain(t *testing.T) {
	for _, mode := range []string{"nat", "direct"} {
		t.Run(mode, func(t *testing.T) { callKeepsItsPodAndNode(t, mode) })
	}
}

func callKeepsItsPodAndNode(t *testing.T, mode string) {
	l := lab.Start(t, lab.Options{})
	l.Apply(lab.Layer2)
	first := l.AddPod("sip-0", l.Nodes[1])
	l.Apply(balancer("sip", "ports=16384-32767/udp", "forwarding="+mode))
	vip := l.WaitReady("sip")[0]
	const callers = 12
	for i := range callers {
		l.Outside.From(i).Answers(lab.UDP, vip, 5060)
	}
	media := l.Outside.Stream(lab.UDP, vip, 30000, 50) // In the NodePort range, whose entries kube-proxy deletes.
	unmoved := func(when string, port uint16) {
		if node := l.WaitAnswerer(vip); node != first.Node {
			t.Errorf("%s, the address is on %s", when, node.Name)
		}
		for i := range callers {
			if a := l.Outside.From(i).Answers(lab.UDP, vip, port); a.Pod != first.Name {
				t.Errorf("%s, caller %d reaches %s", when, i, a.Pod)
			}
		}
	}

	first.Node.WaitPods(l.AddPod("sip-1", l.Nodes[0]), l.AddPod("sip-2", l.Nodes[2]))
	unmoved("after a scale-up", 20000)

	first.Terminate()
	l.Eventually(func() error {
		if strings.Contains(first.Node.Rules("map bucket-owners")+first.Node.Rules("map defaults"), first.V4.String()) {
			return fmt.Errorf("%s still takes new clients", first.Name)
		}
		return nil
	})
	unmoved("during the drain", 20001)
	if report := media.Stop(); report.Lost() != 0 || len(report.Pods) != 1 {
		t.Errorf("the media gave %+v", report)
	}

	flow := l.Outside.Dial(lab.UDP, vip, 20002)
	ask(t, flow)
	first.Remove()
	l.WaitAnswerer(vip, first.Node)
	l.Eventually(func() error {
		_, err := flow.Ask()
		return err
	})
}

func TestPodSendsFromTheServiceAddress(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	l.Apply(lab.Layer2)
	arrived := l.Outside.CaptureUDP()
	for _, mode := range []string{"nat", "direct"} {
		pod := l.StartPod(lab.PodSpec{Name: mode, Node: l.Nodes[1], NotReady: true, Silent: true})
		l.Apply(balancer(mode, "ports=16384-32767/udp", "forwarding="+mode))
		l.WaitCondition(mode, "Announced", false, "NoEndpoints")
		for _, address := range l.LoadBalancer(mode).Spec.Addresses {
			want := netip.AddrPortFrom(netip.MustParseAddr(address.IP), 20000)
			flow := pod.FromPort(20000).Dial(lab.UDP, l.Outside.AddrFor(want.Addr()), 6000)
			l.Eventually(func() error {
				_, _ = flow.Write([]byte("media"))
				var sources []netip.AddrPort
				for _, datagram := range arrived() {
					if sources = append(sources, datagram.From); datagram.From == want {
						return nil
					}
				}
				return fmt.Errorf("%s: nothing came from %v, only from %v", mode, want, sources)
			})
			flow.Close()
		}
	}
}
