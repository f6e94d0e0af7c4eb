package dataplanetest

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
)

// Cilium's Envoy and kube-router's direct server return both mark the packet, and route it to the node itself.
func (b behaviour) ProxyThatTranslatesNothingKeepsItsListeners(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		node, flag := r.Entry, []string{"-4", "-6"}[f]
		node.RunInput(t, `table inet other { chain c { type filter hook prerouting priority mangle
			ip daddr 203.0.113.10 tcp dport { 22, 80 } meta mark set 7 tproxy ip to :15001
			ip6 daddr 2001:db8:f::10 tcp dport { 22, 80 } meta mark set 7 tproxy ip6 to :15001; }; }`, "nft", "-f", "-")
		defer node.Run(t, "nft", "delete", "table", "inet", "other")
		divert := func(verb string) {
			node.Run(t, "ip", flag, "rule", verb, "fwmark", "7", "table", "7")
			node.Run(t, "ip", flag, "route", verb, "local", "default", "dev", "lo", "table", "7")
		}
		divert("add")
		defer divert("del")
		node.serveTransparently(t, 15001)
		for _, pods := range []string{"a1", ""} {
			r.Apply(NewService("ingress", proxy, "spec:80/tcp", pods))
			r.Client(f, 1).Reaches(t, "tcp", VIP.At(f, 80), "node1", 15001)
			r.Client(f, 1).IsRefused(t, "tcp", VIP.At(f, 22))
		}
	})
}

func (b behaviour) IPVSOpensNoPortOfTheNode(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Entry.Serve(t, 22, 80)
		r.Entry.IP(t, "link add kube-ipvs0 type bridge", fmt.Sprintf("addr add %s dev kube-ipvs0", VIP[f]), "link set kube-ipvs0 up arp off")
		defer r.Entry.IP(t, "link del kube-ipvs0")
		r.Apply(NewService("web", proxy, "spec:80/tcp", "a1"))
		r.Client(f, 1).Reaches(t, "tcp", VIP.At(f, 80), "node1", 80)
		r.Client(f, 1).IsRefused(t, "tcp", VIP.At(f, 22))
		r.Entry.From(f, 0).Reaches(t, "tcp", VIP.At(f, 80), "node1", 80)

		// An address that the node really has is the host's too.
		r.Entry.IP(t, fmt.Sprintf("addr add %s dev lo", VIP[f]))
		defer r.Entry.IP(t, fmt.Sprintf("addr del %s dev lo", VIP[f]))
		r.Restart(0) // Else it takes a while to notice.
		r.Apply()
		r.Client(f, 1).Reaches(t, "tcp", VIP.At(f, 22), "node1", 22)
	})
}

func (b behaviour) IPVSMakesNoNodeAnswerARP(t *testing.T) {
	r := b.driver.NewRig(t)
	r.Entry.Serve(t, 80)
	r.Entry.IP(t, "link add kube-ipvs0 type bridge", "addr add 203.0.113.10 dev kube-ipvs0", "link set kube-ipvs0 up arp off")
	defer r.Entry.IP(t, "link del kube-ipvs0")
	r.Router.IP(t, "route add 203.0.113.10 dev eth0")
	defer r.Router.IP(t, "route del 203.0.113.10", "neigh flush to 203.0.113.10")
	r.Apply()
	r.Client(0, 1).Reaches(t, "tcp", VIP.At(0, 80), "node1", 80)

	r.Apply(NewService("web", proxy, "spec:80/tcp", "a1"))
	r.Router.IP(t, "neigh flush to 203.0.113.10")
	r.Client(0, 2).IsDropped(t, "tcp", VIP.At(0, 80))
	Equal(t, "the router has learnt a MAC", strings.Contains(r.Router.Run(t, "ip", "neigh", "show", "203.0.113.10"), "lladdr"), false)
}

func (b behaviour) AnAddressThatAHostHasKeepsItsOtherPorts(t *testing.T) {
	b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a2", 22, 80, 443)
		r.Entry.Serve(t, 22, 443)
		r.Router.Serve(t, 22)
		onRouter := NewService("router", mode, "spec:80/tcp all", "a2").At(r.Router.Addrs)
		for i := range onRouter.Addresses {
			onRouter.Addresses[i].Occupied = true
		}
		r.Apply(onRouter, NewService("node", mode, "spec:80/tcp spec:443/tcp all", "a2").At(r.Entry.Addrs))
		for _, c := range []Client{r.Client(f, 1), r.Nodes[2].From(f, 0), r.Pods["a3"].From(f, 0)} {
			c.Reaches(t, "tcp", r.Entry.Addrs.At(f, 80), "a2", 80)
			c.Reaches(t, "tcp", r.Entry.Addrs.At(f, 22), "node1", 22)
			c.Reaches(t, "tcp", r.Router.Addrs.At(f, 22), "router", 22)
		}
		r.Nodes[2].From(f, 0).Reaches(t, "tcp", r.Router.Addrs.At(f, 80), "a2", 80)
		r.Client(f, 1).Reaches(t, "tcp", r.Entry.Addrs.At(f, 443), "node1", 443)
		Equal(t, "the faults", r.Agents[0].FaultList(), "PortConflict app.node 443/tcp")
	})
}

func (b behaviour) EndpointOutsideTheCluster(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Router.Serve(t, 20000)
		for _, node := range []string{"", "node1"} {
			service := NewService("legacy", mode, "16384-32767/tcp+udp", "").On("node1", "node1")
			service.Slices = []*cluster.Slice{{Endpoints: []cluster.Endpoint{{IP: r.Router.Addrs[f], Node: node, Ready: true}}}}
			r.Agents[0].SetService(service)
			r.Apply()
			r.Client(f, 1).Reaches(t, "tcp", VIP.At(f, 20000), "router", 20000)
			r.Client(f, 1).Reaches(t, "udp", VIP.At(f, 20000), "router", 20000)
		}
	})
}

func (b behaviour) TrafficDistribution(t *testing.T) {
	type hint struct{ nodes, zones cluster.Hint }
	r := b.threeNodes().NewRig(t)
	r.Serve("a1 a2 a3", 53)
	a, client := r.Agents[0], 0
	for _, c := range []struct {
		name, zone, pods string
		hints            [3]hint
		ecmp             bool
		want             string
	}{
		{"the zone", "east", "a1 a2 a3", [3]hint{{"", "west "}, {"", "east "}, {"", "north east "}}, false, "a2 a3"},
		{"a new zone label", "west", "a1 a2 a3", [3]hint{{"", "west "}, {"", "east "}, {"", "north east "}}, false, "a1"},
		{"the node first", "east", "a1 a2 a3", [3]hint{{"node1 ", "east "}, {"node2 ", "east "}, {"node3 ", "west "}}, false, "a1"},
		{"the zone when the node's pod is not ready", "east", "a1? a2 a3", [3]hint{{"node1 ", "east "}, {"node2 ", "east "}, {"node3 ", "west "}}, false, "a2"},
		{"a missing hint", "east", "a1 a2 a3", [3]hint{{"", "east "}, {}, {"", "west "}}, false, "a1 a2 a3"},
		{"no pod for the zone", "south", "a1 a2 a3", [3]hint{{"", "east "}, {"", "east "}, {"", "west "}}, false, "a1 a2 a3"},
		{"ecmp", "east", "a1 a2 a3", [3]hint{{"", "east "}, {"", "west "}, {"", "west "}}, true, "a1 a2 a3"},
	} {
		s := NewService("dns", nat, "53-54/udp", c.pods)
		s.ECMP = c.ecmp
		service := s.On("node1", "node1")
		for i, slice := range service.Slices {
			for j := range slice.Endpoints {
				slice.Endpoints[j].ForNodes, slice.Endpoints[j].ForZones = c.hints[i].nodes, c.hints[i].zones
			}
		}
		if c.name != "a new zone label" {
			a.SetService(service)
		}
		node := *NodeOf("node1")
		node.Labels = map[string]string{corev1.LabelTopologyZone: c.zone}
		a.SetNode("node1", &node)
		r.Apply()
		reached := map[string]bool{}
		for range 30 {
			client++
			reached[r.Client(0, client).Ask(t, "udp", VIP.At(0, 53)).Pod] = true
		}
		Equal(t, c.name+": the pods reached", strings.Join(slices.Sorted(maps.Keys(reached)), " "), c.want)
	}
}

// serveTransparently is serve for connections that TPROXY hands over.
func (h *Host) serveTransparently(t *testing.T, port uint16) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) }), err)
	}}
	var listener net.Listener
	Must(t, h.Do(func() (err error) {
		listener, err = config.Listen(t.Context(), "tcp", fmt.Sprint(":", port))
		return err
	}))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = conn.Read(make([]byte, 1))
			fmt.Fprint(conn, h.Name, " ", port, " ", conn.RemoteAddr())
			conn.Close()
		}
	}()
}
