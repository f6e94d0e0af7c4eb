package main

import (
	"encoding/binary"
	"errors"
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
	target  netip.AddrPort
}

// rtpPort lies inside rtpRange.
const rtpPort = 20000

// proxyPath is kube-proxy's place among the paths. Plain routing comes before it, and ours after.
const proxyPath = 1

// packets measures forwarding rates. A veth runs the whole path on the sender's core, so the rate
// is that of one core. Our node also has kube-proxy's rules, as it would in a cluster.
func packets(t lab.T) {
	l := startLab(t, ours{}, lab.Options{Programs: []string{"conntrack", "ping"}})
	proxyNode, ourNode, plainNode := l.Nodes[0], l.Nodes[1], l.Nodes[2]
	l.Apply(announceByARP)
	l.Controller.Start()
	ourNode.Speaker.Start()

	sink := func(name string, node *lab.Node) *lab.Pod {
		pod := l.StartPod(lab.PodSpec{Name: name, Node: node, Silent: true})
		pod.RunInput(t, "table ip sink { chain in { type filter hook prerouting priority raw; meta l4proto udp drop; }; }", "nft", "-f", "-")
		return pod
	}
	plain := sink("plain", plainNode)
	paths := []path{{"plain routing", plain, netip.AddrPortFrom(plain.V4, sipPort)}}
	for _, way := range []struct {
		name, subject, mode, ports string
		port                       uint16
		node                       *lab.Node
	}{
		{"proxy", "kube-proxy with 1 Service", "proxy", "", sipPort, proxyNode},
		{"mixed", "nat", "nat", "", sipPort, ourNode},
		{"ranged", "nat, ranged", "nat", rtpRange, rtpPort, ourNode},
		{"direct", "direct, ranged", "direct", rtpRange, rtpPort, ourNode},
	} {
		p, service := path{subject: way.subject, pod: sink(way.name, way.node)}, rangedService(way.name, way.name, way.ports)
		service.Annotations[v1beta1.AnnotationForwarding] = way.mode
		if way.mode == "proxy" {
			// This spares kube-proxy its masquerading.
			service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		}
		must(t, create(l, service))
		l.WaitCondition(way.name, v1beta1.ConditionProgrammed, true, "")
		p.target = netip.AddrPortFrom(l.Addresses(way.name)[0], way.port)
		waitUntil(t, p.subject+" forwards", 100*time.Millisecond, func() bool { return rates(t, l, []path{p}, 64, turn)[0] > 0 })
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

// compare records each path's rates, and ours also as a share of kube-proxy's in the same run.
func compare(t lab.T, l *lab.Lab, paths []path, size string) {
	for _, work := range []struct {
		name         string
		flows, total int
	}{{"Packets a second", 64, 64000}, {"New flows a second", 32000, 32000}} {
		samples, shares := make([][]float64, len(paths)), make([][]float64, len(paths))
		for range 3 * *runs {
			measured := rates(t, l, paths, work.flows, work.total)
			for i, rate := range measured {
				samples[i], shares[i] = append(samples[i], rate/1000), append(shares[i], rate/measured[proxyPath])
			}
		}
		for i, p := range paths {
			record(fmt.Sprintf("%s, with %s", work.name, size), p.subject, "k/s", samples[i]...)
			if i > proxyPath {
				record(fmt.Sprintf("%s, with %s, over kube-proxy's", work.name, size), p.subject, "times", shares[i]...)
			}
		}
	}
}

// turn is how many datagrams a path gets at a time. The machine's speed drifts, and all namespaces
// share one conntrack hash table, so short turns are what puts the paths on an equal footing.
const turn = 640

// rates sends datagrams on so many flows of each path, and returns how many its pod got each second.
// It goes by the median turn, which leaves out those that another process interrupted.
func rates(t lab.T, l *lab.Lab, paths []path, flows, total int) []float64 {
	for _, node := range l.Nodes {
		// The switch forgets a silent node, and then floods its frames to every port.
		node.Run(t, "ping", "-c", "1", l.LAN.V4.String())
		node.Run(t, "conntrack", "-F")
	}
	frames, before, took := make([][][]byte, len(paths)), make([]uint64, len(paths)), make([][]time.Duration, len(paths))
	for i, p := range paths {
		before[i] = received(t, p.pod)
		for flow := range flows {
			source := netip.AddrPortFrom(l.LAN.From(flow).V4, uint16(10000+flow))
			frames[i] = append(frames[i], frame(p.pod.Node.MAC, source, p.target))
		}
	}
	must(t, l.LAN.Do(func() error {
		fd, err := openRaw("eth0")
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		for sent := 0; sent < total; sent += turn {
			for i := range paths {
				elapsed, err := blast(fd, frames[i], sent)
				if err != nil {
					return err
				}
				took[i] = append(took[i], elapsed)
			}
		}
		return nil
	}))
	measured := make([]float64, len(paths))
	for i, p := range paths {
		// A few are the link's own chatter.
		if got := received(t, p.pod) - before[i]; got >= uint64(total)/2 {
			slices.Sort(took[i])
			measured[i] = float64(got) / float64(len(took[i])) / took[i][len(took[i])/2].Seconds()
		}
	}
	return measured
}

func received(t lab.T, pod *lab.Pod) (count uint64) {
	must(t, pod.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		if err == nil {
			count = link.Attrs().Statistics.RxPackets
		}
		return err
	}))
	return count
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

func openRaw(name string) (fd int, err error) {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return 0, err
	}
	if fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0); err != nil {
		return 0, err
	}
	if err = unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: link.Index}); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

// blast sends one turn of frames in one system call, so that its cost does not blur the difference between paths.
func blast(fd int, frames [][]byte, first int) (time.Duration, error) {
	messages := make([]struct {
		header unix.Msghdr
		_      uint32
	}, turn)
	for i := range messages {
		frame := frames[(first+i)%len(frames)]
		messages[i].header.Iov = &unix.Iovec{Base: &frame[0]}
		messages[i].header.Iov.SetLen(len(frame))
		messages[i].header.SetIovlen(1)
	}
	started := time.Now()
	if _, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(unsafe.Pointer(&messages[0])), turn, 0, 0, 0); errno != 0 {
		return 0, errno
	}
	return time.Since(started), nil
}
