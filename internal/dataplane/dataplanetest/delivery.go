package dataplanetest

import (
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func (b behaviour) NodeAddresses(t *testing.T) {
	b.threeNodes().EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Serve("a2", 8080, 7005)
		r.Outside.Serve(t, 7)
		s := OnNodes(NewService("web", nat, "spec:80->8080/tcp 7000-7009/udp", "a2"))
		r.Apply(s)
		for _, node := range r.Nodes {
			node.Serve(t, 22)
			for _, c := range []Client{r.Client(f, 1), r.Pods["a3"].From(f, 0), r.Nodes[0].From(f, 0)} {
				c.Reaches(t, "tcp", node.Addrs.At(f, 80), "a2", 8080)
				c.Reaches(t, "udp", node.Addrs.At(f, 7005), "a2", 7005)
				c.Reaches(t, "tcp", node.Addrs.At(f, 22), node.Name, 22)
			}
		}
		Equal(t, "the pod's source", r.SeenAs(r.Pods["a2"], f, 7001), r.Nodes[1].Addrs.At(f, 7001))

		s.ExternalLocal = true
		r.Apply()
		Equal(t, "the source", r.Client(f, 1).Ask(t, "tcp", r.Nodes[1].Addrs.At(f, 80)).Source.Addr(), Outsider(1)[f])
		r.Client(f, 1).IsRefused(t, "tcp", r.Nodes[0].Addrs.At(f, 80))
	})
}

func (b behaviour) HostKeepsItsPorts(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		node, a, c := r.Entry, r.Agents[0], r.Client(f, 1)
		r.Serve("a2", 8080, 7004, 7005, 7006)
		stop := node.Serve(t, 80)
		loopback, err := node.ListenPacket("udp", "127.0.0.1:7004")
		Must(t, err)
		defer loopback.Close()
		r.Apply(OnNodes(NewService("web", nat, "spec:80->8080/tcp 7000-7009/udp", "a2")))
		c.Reaches(t, "tcp", node.Addrs.At(f, 80), node.Name, 80)
		c.Reaches(t, "tcp", r.Nodes[1].Addrs.At(f, 80), "a2", 8080)
		Equal(t, "the faults", a.FaultList(), "PortConflict app.web 80/tcp")

		stream := c.Connect(t, "udp", node.Addrs.At(f, 7005))
		Equal(t, "the stream's pod", AskOn(t, stream).Pod, "a2")
		stop()
		node.Serve(t, 7005)
		r.Await(0, "the host's new socket", func() bool { return a.FaultList() == "PortConflict app.web 7005/udp" })
		Equal(t, "the stream's pod", AskOn(t, stream).Pod, node.Name)
		c.Reaches(t, "tcp", node.Addrs.At(f, 80), "a2", 8080)
		c.Reaches(t, "udp", node.Addrs.At(f, 7004), "a2", 7004)
		c.Reaches(t, "udp", node.Addrs.At(f, 7006), "a2", 7006)

		a.SetPod("b1", &forwarding.Pod{Namespace: "app", HostPorts: []forwarding.HostPort{{Protocol: ports.UDP, Port: 7006}}})
		Must(t, a.Apply())
		Equal(t, "the faults", a.FaultList(), "PortConflict app.web 7005-7006/udp")
		c.IsRefused(t, "udp", node.Addrs.At(f, 7006))
	})
}

func (b behaviour) HostNetworkPodIsNoConflictWithItself(t *testing.T) {
	r := b.driver.NewRig(t)
	r.Entry.Serve(t, 80)
	r.Apply(OnNodes(NewService("web", nat, "spec:80/tcp", "node1")))
	r.Client(0, 1).Reaches(t, "tcp", r.Entry.Addrs.At(0, 80), "node1", 80)
	Equal(t, "the faults", r.Agents[0].FaultList(), "")
}

func (b behaviour) Clouds(t *testing.T) {
	b.threeNodes().EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Serve("a2", 5060, 16384, 16393)
		s := NewService("sip", nat, "spec:5060/tcp 16384-16393/udp", "a2")
		s.Delivery = v1beta1.DeliveryPassthrough
		r.Apply(s)
		c, node := r.Client(f, 1), r.Nodes[2].Addrs
		c.Reaches(t, "udp", VIP.At(f, 16393), "a2", 16393)

		s.Delivery, s.Listeners[0].NodePort, s.Listeners[1].NodePort = v1beta1.DeliveryNodePorts, 31000, 40000
		r.Apply()
		c.Reaches(t, "tcp", node.At(f, 31000), "a2", 5060)
		c.Reaches(t, "udp", node.At(f, 40000), "a2", 16384)
		c.Reaches(t, "udp", node.At(f, 40009), "a2", 16393)
		c.IsRefused(t, "udp", node.At(f, 40010))

		s.Forwarding, s.Ranged = proxy, false
		r.Apply()
		c.IsRefused(t, "tcp", node.At(f, 31000))
	})
}

func (b behaviour) HealthChecksOfAPassthroughCloudReachTheNode(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a2", 10256)
		r.Entry.Serve(t, 10256, 22)
		s := NewService("vm", mode, "all", "a2")
		s.Delivery, s.SourceRanges = v1beta1.DeliveryPassthrough, Prefixes("198.51.100.1/32", "2001:db8:c::1/128")
		s.HealthCheckPort, s.HealthCheckSources = 10256, Prefixes("198.51.100.9/32", "2001:db8:c::9/128")
		r.Apply(s)
		r.Client(f, 9).Reaches(t, "tcp", VIP.At(f, 10256), "node1", 10256)
		r.Client(f, 9).IsDropped(t, "tcp", VIP.At(f, 22))
		r.Client(f, 1).Reaches(t, "tcp", VIP.At(f, 10256), "a2", 10256)
	})
}
