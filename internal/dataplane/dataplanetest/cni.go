package dataplanetest

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// overlay carries the pod traffic between the first two nodes in VXLAN, until the test ends.
func (r *Rig) overlay() {
	for i, node := range r.Nodes[:2] {
		own, other := i+1, 2-i
		node.IP(r.t, fmt.Sprintf("link add vx.1 up type vxlan id 1 dstport 8472 dev eth0 remote 192.0.2.1%d", other),
			fmt.Sprintf("addr add 10.244.%d.0/32 dev vx.1", own), fmt.Sprintf("addr add fd00:244:%d::ff/128 dev vx.1 nodad", own),
			fmt.Sprintf("route add 10.244.%d.0/25 via 10.244.%[1]d.0 dev vx.1 onlink", other),
			fmt.Sprintf("route add fd00:244:%d::ff dev vx.1", other), fmt.Sprintf("route add fd00:244:%d::/65 via fd00:244:%[1]d::ff", other))
		r.t.Cleanup(func() { node.IP(r.t, "link del vx.1") })
	}
}

// bridged gives the entry node two pods on a bridge, as flannel and kubenet do.
func (r *Rig) bridged() {
	node, gateway := r.Entry, Pair("10.244.1.129", "fd00:244:1::8001")
	node.IP(r.t, "link add cni0 up type bridge", "addr add "+gateway[0].String()+"/25 dev cni0", "addr add "+gateway[1].String()+"/113 dev cni0 nodad")
	r.t.Cleanup(func() { node.IP(r.t, "link del cni0") })
	for _, name := range []string{"c1", "d1"} {
		pod := &Host{testenv.NewNamespace(r.t, name), name, AddrsOf(name), node}
		testenv.Veth(r.t, node.Namespace, "to-"+name, pod.Namespace, "eth0")
		node.IP(r.t, "link set to-"+name+" master cni0", "link set to-"+name+" type bridge_slave hairpin on")
		pod.IP(r.t, "addr add "+pod.Addrs[0].String()+"/25 dev eth0", "addr add "+pod.Addrs[1].String()+"/113 dev eth0 nodad",
			"route add default via "+gateway[0].String(), "route add default via "+gateway[1].String())
		r.Pods[name] = pod
		r.Agents[0].SetPod(name, &forwarding.Pod{Namespace: "app", IPs: pod.Addrs[:]})
		r.t.Cleanup(func() {
			delete(r.Pods, name)
			node.IP(r.t, "link del to-"+name)
		})
	}
}

func (b behaviour) OnABridge(t *testing.T) {
	r := b.driver.NewRig(t)
	if _, err := r.Entry.Command("cat", "/proc/sys/net/bridge/bridge-nf-call-iptables").Output(); err != nil {
		t.Skip("the br_netfilter module is not loaded")
	}
	r.bridged()
	r.Serve("c1", 5060)
	r.Outside.Serve(t, 7)
	for _, mode := range []v1beta1.Forwarding{nat, direct} {
		r.Apply(NewService("sip", mode, "5000-5999/tcp+udp", "c1"))
		for f := range Family(2) {
			for _, from := range []*Host{r.Outside, r.Pods["d1"], r.Pods["c1"], r.Entry} {
				from.From(f, 0).Reaches(t, "tcp", VIP.At(f, 5060), "c1", 5060)
				from.From(f, 0).Reaches(t, "udp", VIP.At(f, 5060), "c1", 5060)
			}
			r.Pods["d1"].From(f, 0).Reaches(t, "udp", r.Pods["c1"].Addrs.At(f, 5060), "c1", 5060)
			Equal(t, "the pod's source", r.SeenAs(r.Pods["c1"], f, 5001), VIP.At(f, 5001))
		}
	}
}

func (b behaviour) ChecksumsThatAreUnfinishedOrAbsent(t *testing.T) {
	testenv.Require(t, "ethtool")
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		pod := r.Pods["a1"]
		pod.Run(t, "ethtool", "-K", "eth0", "tx", "on")
		defer pod.Run(t, "ethtool", "-K", "eth0", "tx", "off")
		pod.Serve(t, 205)
		r.Outside.Serve(t, 7)
		r.Apply(NewService("s", mode, "100-109->200-209/tcp+udp", "a1"))
		r.Client(f, 1).Reaches(t, "tcp", VIP.At(f, 105), "a1", 205)
		r.Pods["a1"].From(f, 0).Reaches(t, "udp", VIP.At(f, 105), "a1", 205)
		Equal(t, "the pod's source", r.SeenAs(pod, f, 201), VIP.At(f, 101))
		if f == 0 {
			answers := r.Outside.ListenRaw(t, f, unix.IPPROTO_UDP)
			r.Outside.SendRaw(t, unix.IPPROTO_UDP, VIP[f], []byte{0, 9, 0, 105, 0, 9, 0, 0, 'x'})
			receive(t, answers, func(datagram []byte) bool { return binary.BigEndian.Uint16(datagram) == 105 })
		}
	})
}

func (b behaviour) UnknownCIDRsAreReported(t *testing.T) {
	r := b.driver.NewRig(t)
	a := r.Agents[0]
	a.SetNode("node1", &cluster.Node{Internal: r.Entry.Addrs[:]})
	r.Apply(NewService("dns", nat, "spec:53/tcp+udp", "a1"))
	Equal(t, "the faults while no source is rewritten", a.FaultList(), "")
	r.Apply(NewService("rtp", nat, "16384-32767/udp", "a1"))
	Equal(t, "the faults", a.FaultList(), "ClusterCIDRsUnknown")
	a.SetClusterCIDRs([]netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:244::/32")})
	r.Apply()
	Equal(t, "the faults with the flag", a.FaultList(), "")
}

func (b behaviour) OverVXLANWithStrictReversePathFilters(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.overlay()
		r.Serve("a2", 5060)
		r.Apply(NewService("sip", mode, "5000-5999/tcp+udp", "a2"))
		defer r.ForgetMTUs()
		_, err := Exchange(r.Client(f, 1).Connect(t, "tcp", VIP.At(f, 5060)), 3000, Patience)
		Must(t, err)
		r.Client(f, 1).Reaches(t, "udp", VIP.At(f, 5060), "a2", 5060)
		Equal(t, "the faults", r.Agents[1].FaultList(), "")
	})
}
