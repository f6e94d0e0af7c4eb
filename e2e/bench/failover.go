package main

import (
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// claims follows gratuitous ARP on the LAN, as its hosts do.
type claims struct {
	mu     sync.Mutex
	owners map[netip.Addr]string
	// changed is when an address last got a new owner.
	changed time.Time
}

func watchClaims(t lab.T, l *lab.Lab) *claims {
	var conn *packet.Conn
	must(t, l.LAN.Do(func() error {
		eth0, err := net.InterfaceByName("eth0")
		if err == nil {
			conn, err = packet.Listen(eth0, packet.Datagram, unix.ETH_P_ARP, nil)
		}
		return err
	}))
	raw, err := conn.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { must(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 64<<20)) }))

	c := &claims{owners: map[netip.Addr]string{}}
	go func() {
		for arp := make([]byte, 64); ; {
			if n, _, err := conn.ReadFrom(arp); err != nil {
				return
			} else if n < 28 {
				continue
			}
			owner, address := net.HardwareAddr(arp[8:14]).String(), netip.AddrFrom4([4]byte(arp[14:18]))
			c.mu.Lock()
			if lab.WideLANPool.Contains(address) && c.owners[address] != owner {
				c.owners[address], c.changed = owner, time.Now()
			}
			c.mu.Unlock()
		}
	}()
	return c
}

// waitHolds waits until a node has so many addresses, and returns when the last one moved.
func (c *claims) waitHolds(t lab.T, node *lab.Node, count int) (changed time.Time) {
	waitUntil(t, fmt.Sprint(node, " has ", count, " addresses"), 50*time.Millisecond, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		held, mac := 0, node.MAC.String()
		for _, owner := range c.owners {
			if owner == mac {
				held++
			}
		}
		changed = c.changed
		return held == count
	})
	return changed
}

// settleTime lets the nodes see each other again, and the repeats of gratuitous ARP end.
const settleTime = 6 * time.Second

// timeDeaths pulls the first node's cable, and times the claim of its last address by another node.
// In between the node comes back as after a reboot.
func timeDeaths(t lab.T, l *lab.Lab, c *claims, daemon *lab.Process, addresses int, apiDown bool) (samples []float64) {
	victim := l.Nodes[0]
	for range *runs {
		c.waitHolds(t, victim, addresses)
		waitQuiet(t, l, time.Second)
		time.Sleep(settleTime)
		if apiDown {
			l.StopAPIServer()
		}
		victim.Unplug()
		died := time.Now()
		samples = append(samples, milliseconds(c.waitHolds(t, victim, 0).Sub(died)))

		daemon.Kill()
		victim.Plug()
		l.StartAPIServer()
		daemon.Start()
	}
	return samples
}

func deathOf(nodes, addresses int) string {
	return fmt.Sprintf("Dead node of %d, with %d of the addresses", nodes, addresses)
}

func failover(t lab.T, p product, nodes int) {
	l := startLab(t, p, lab.Options{Nodes: nodes, Proxy: lab.NoProxy})
	p.configure(l, announceByARP)
	l.AddPod("sip-0", l.Nodes[1])
	c, victim := watchClaims(t, l), l.Nodes[0]
	startAll(l)

	measure := func(addresses int) {
		record(deathOf(nodes, addresses), p.String(), "ms", timeDeaths(t, l, c, victim.Speaker, addresses, false)...)
		if p == (ours{}) {
			record(deathOf(nodes, addresses), p.String()+", API server down", "ms", timeDeaths(t, l, c, victim.Speaker, addresses, true)...)
		}
	}
	must(t, create(l, mixedService(numbered(0), "sip")))
	measure(1)
	if p == (ours{}) {
		record(fmt.Sprintf("Node of %d excluded by its label", nodes), p.String(), "ms", timeExclusions(t, l, c)...)
	}
	inParallel(t, 1, 1000, func(i int) error { return create(l, mixedService(numbered(i), "sip")) })
	measure(1000)
}

// timeExclusions includes the write of the label.
func timeExclusions(t lab.T, l *lab.Lab, c *claims) (samples []float64) {
	node := l.Nodes[0]
	for range 3 * *runs {
		c.waitHolds(t, node, 1)
		waitQuiet(t, l, 500*time.Millisecond)
		started := time.Now()
		node.Label(corev1.LabelNodeExcludeBalancers, "")
		samples = append(samples, milliseconds(c.waitHolds(t, node, 0).Sub(started)))
		node.Unlabel(corev1.LabelNodeExcludeBalancers)
	}
	return samples
}

func keepalived(t lab.T) {
	for _, interval := range []string{"1", "0.1"} {
		lab.Scoped(t, func(t lab.T) {
			l := startLab(t, ours{}, lab.Options{Nodes: 4, Proxy: lab.NoProxy, Programs: []string{"keepalived"}})
			c := watchClaims(t, l)
			var daemons []*lab.Process
			for i, node := range l.Nodes {
				name := "keepalived-" + node.Name
				config := l.WriteFile(name+".conf", fmt.Sprintf("global_defs {\n vrrp_version 3\n}\nvrrp_instance lb {\n interface eth0\n virtual_router_id 1\n"+
					" priority %d\n advert_int %s\n virtual_ipaddress {\n 198.18.0.1/32\n }\n}\n", 200-i, interval))
				// A reboot would remove the PID files.
				daemons = append(daemons, l.Process(node.Namespace, name, "sh", "-c",
					`rm -f "$0".*; exec keepalived --dont-fork --log-console --vrrp --use-file "$0" --pid "$0.pid" --vrrp_pid "$0.vrrp"`, config))
				daemons[i].Start()
			}
			record(deathOf(4, 1), "keepalived, advert_int "+interval, "ms", timeDeaths(t, l, c, daemons[0], 1, false)...)
		})
	}
}
