package main

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

// path is one way from the LAN to a pod on the entry node.
type path struct {
	subject string
	pod     *lab.Pod
	address netip.Addr
}

// packets measures forwarding rates. A veth runs the whole path on the sender's core, so the rate
// is that of one core. Our node also has kube-proxy's rules, as it would in a cluster.
func packets(t lab.T) {
	l := startLab(t, ours{}, lab.Options{Programs: []string{"conntrack"}})
	proxyNode, ourNode, plainNode := l.Nodes[0], l.Nodes[1], l.Nodes[2]
	l.Apply(announceByARP)
	l.Controller.Start()
	ourNode.Speaker.Start()

	sink := func(name string, node *lab.Node) *lab.Pod {
		pod := l.StartPod(lab.PodSpec{Name: name, Node: node, Silent: true})
		pod.RunInput(t, "table ip sink { chain in { type filter hook prerouting priority raw; udp dport 5060 drop; }; }", "nft", "-f", "-")
		return pod
	}
	plain := sink("plain", plainNode)
	paths := []path{{"plain routing", plain, plain.V4}}
	for _, way := range []struct {
		name, subject, mode, ports string
		node                       *lab.Node
	}{
		{"proxy", "kube-proxy with 1 Service", "proxy", "", proxyNode},
		{"mixed", "nat", "nat", "", ourNode},
		{"ranged", "nat, ranged", "nat", rtpRange, ourNode},
		{"direct", "direct, ranged", "direct", rtpRange, ourNode},
	} {
		p, service := path{subject: way.subject, pod: sink(way.name, way.node)}, rangedService(way.name, way.name, way.ports)
		service.Annotations[v1beta1.AnnotationForwarding] = way.mode
		if way.mode == "proxy" {
			// This spares kube-proxy its masquerading.
			service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		}
		must(t, create(l, service))
		l.WaitCondition(way.name, v1beta1.ConditionProgrammed, true, "")
		p.address = l.Addresses(way.name)[0]
		waitUntil(t, p.subject+" forwards", 100*time.Millisecond, func() bool { return rate(t, l, p, 64, 64) > 0 })
		paths = append(paths, p)
	}
	// Their rules stay. With thousands of Services, kube-proxy would take the machine.
	for _, node := range l.Nodes {
		node.KubeProxy.Kill()
	}
	plainNode.FlushRuleset()

	compare(t, l, paths, "1 Service")
	hastenCreation(l)
	createMany(t, l, ourNode, 0, 10000, func(name string) *corev1.Service { return rangedService(name, "sip", rtpRange) })
	waitQuiet(t, l, 3*time.Second)
	l.WaitReady(namespaceOf(9999) + "/" + numbered(9999))
	compare(t, l, paths, "10000 Services")
}

// compare takes turns among the paths, so that noise falls on all alike.
func compare(t lab.T, l *lab.Lab, paths []path, size string) {
	for _, work := range []struct {
		name         string
		flows, total int
	}{{"Packets a second", 64, 128000}, {"New flows a second", 32000, 32000}} {
		samples := make([][]float64, len(paths))
		for range 3 * *runs {
			for i, p := range paths {
				samples[i] = append(samples[i], rate(t, l, p, work.flows, work.total)/1000)
			}
		}
		for i, p := range paths {
			record(fmt.Sprintf("%s, with %s", work.name, size), p.subject, "k/s", samples[i]...)
		}
	}
}

// rate sends datagrams on so many flows, and returns how many the pod got each second.
func rate(t lab.T, l *lab.Lab, p path, flows, total int) float64 {
	node := p.pod.Node
	node.Run(t, "conntrack", "-F")
	frames := make([][]byte, flows)
	for i := range frames {
		frames[i] = frame(node.MAC, netip.AddrPortFrom(l.LAN.From(i).V4, uint16(10000+i)), netip.AddrPortFrom(p.address, sipPort))
	}
	received := func() (count uint64) {
		must(t, p.pod.Do(func() error {
			link, err := netlink.LinkByName("eth0")
			if err == nil {
				count = link.Attrs().Statistics.RxPackets
			}
			return err
		}))
		return count
	}
	before := received()
	var took time.Duration
	must(t, l.LAN.Do(func() (err error) {
		took, err = blast(frames, total)
		return err
	}))
	// A few are the link's own chatter.
	if got := received() - before; got >= uint64(total)/2 {
		return float64(got) / took.Seconds()
	}
	return 0
}

func frame(to net.HardwareAddr, source, target netip.AddrPort) []byte {
	const payload = 160 // 20 ms of G.711
	ip := slices.Concat([]byte{0x45, 0, 0, 28 + payload, 0, 0, 0x40, 0, 64, unix.IPPROTO_UDP, 0, 0}, source.Addr().AsSlice(), target.Addr().AsSlice())
	sum := uint32(0)
	for pair := range slices.Chunk(ip, 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	sum = sum>>16 + sum&0xffff
	binary.BigEndian.PutUint16(ip[10:], ^uint16(sum+sum>>16))
	udp := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, source.Port()), target.Port())
	return slices.Concat(to, []byte{2, 0, 0, 0, 0, 1, 8, 0}, ip, udp, []byte{0, 8 + payload, 0, 0}, make([]byte, payload))
}

// blast sends frames from eth0 in batches, so that system calls do not blur the difference between paths.
func blast(frames [][]byte, total int) (time.Duration, error) {
	eth0, err := net.InterfaceByName("eth0")
	if err != nil {
		return 0, err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	if err := unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: eth0.Index}); err != nil {
		return 0, err
	}
	type message struct {
		header unix.Msghdr
		_      uint32
	}
	messages := make([]message, len(frames))
	for i, frame := range frames {
		messages[i].header.Iov = &unix.Iovec{Base: &frame[0]}
		messages[i].header.Iov.SetLen(len(frame))
		messages[i].header.SetIovlen(1)
	}

	const batch = 64
	started := time.Now()
	for sent := 0; sent < total; sent += batch {
		first := unsafe.Pointer(&messages[sent%len(messages)])
		if _, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(first), batch, 0, 0, 0); errno != 0 {
			return 0, errno
		}
	}
	return time.Since(started), nil
}
