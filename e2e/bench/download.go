package main

import (
	"io"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// download measures how much of what a pod on another node sends crosses the entry node.
func download(t lab.T) {
	const size = 64 << 20
	l := startLab(t, ours{}, lab.Options{Nodes: 2, Proxy: lab.NoProxy})
	entry := l.Nodes[0]
	// Replies leave from the pod's node only if that is on the address's subnet.
	l.Apply(strings.Replace(announceByARP, "198.18.0.1-198.18.255.254", "192.0.2.200-192.0.2.201", 1))
	l.StartOurs()
	pod := l.StartPod(lab.PodSpec{Name: "files", Node: l.Nodes[1], Silent: true})
	listener, err := pod.Listen("tcp", netip.AddrPortFrom(pod.V4, sipPort).String())
	must(t, err)
	go func() {
		for content := make([]byte, size); ; {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = conn.Write(content) // The client counts.
			conn.Close()
		}
	}()
	arrived := func() (bytes uint64) {
		must(t, entry.Do(func() error {
			link, err := netlink.LinkByName("eth0")
			if err == nil {
				bytes = link.Attrs().Statistics.RxBytes
			}
			return err
		}))
		return bytes
	}
	for _, mode := range []string{"nat", "direct"} {
		address := createInMode(t, l, mixedService(mode, "files"), mode)
		l.WaitAnswerer(address, pod.Node)
		var shares []float64
		for range *runs {
			before := arrived()
			got, err := io.Copy(io.Discard, l.Outside.Dial(lab.TCP, address, sipPort))
			if err != nil || got != size {
				t.Fatalf("%s gave %d bytes: %v", mode, got, err)
			}
			shares = append(shares, 100*float64(arrived()-before)/size)
		}
		record("A download's bytes that reach the entry node", mode, "%", shares...)
	}
}
