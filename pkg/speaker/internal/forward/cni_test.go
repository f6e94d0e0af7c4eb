package forward

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// overlay carries the pod traffic between the first two nodes in VXLAN, until the test ends.
func (r *rig) overlay() {
	for i, node := range r.nodes[:2] {
		own, other := i+1, 2-i
		node.IP(r.t, fmt.Sprintf("link add vx.1 up type vxlan id 1 dstport 8472 dev eth0 remote 192.0.2.1%d", other),
			fmt.Sprintf("addr add 10.244.%d.0/32 dev vx.1", own), fmt.Sprintf("addr add fd00:244:%d::ff/128 dev vx.1 nodad", own),
			fmt.Sprintf("route add 10.244.%d.0/25 via 10.244.%[1]d.0 dev vx.1 onlink", other),
			fmt.Sprintf("route add fd00:244:%d::ff dev vx.1", other), fmt.Sprintf("route add fd00:244:%d::/65 via fd00:244:%[1]d::ff", other))
		r.t.Cleanup(func() { node.IP(r.t, "link del vx.1") })
	}
}

func TestOverVXLAN(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.overlay()
		r.serve("a2", 5060)
		r.apply(newService("sip", mode, "5000-5999/tcp+udp", "a2"))
		c, home := r.client(f, 1), r.agents[1]
		if mode == direct {
			equal(t, "the faults", home.checkNow(t), reasonForwardingBlocked)
			equal(t, "the cure is named", strings.Contains(home.Faults()[0].Message, "conf/vx.1/rp_filter"), true)
			if f == 0 {
				c.isDropped(t, "udp", vip.at(f, 5060))
			}
			r.nodes[1].Sysctl(t, "net.ipv4.conf.all.rp_filter=2")
			defer r.nodes[1].Sysctl(t, "net.ipv4.conf.all.rp_filter=1")
		}
		equal(t, "the faults", home.checkNow(t), "")
		defer r.forgetMTUs()
		_, err := exchange(c.connect(t, "tcp", vip.at(f, 5060)), 3000, patience)
		must(t, err)
		c.reaches(t, "udp", vip.at(f, 5060), "a2", 5060)
	})
}

// bridged gives the entry node two pods on a bridge, as flannel and kubenet do.
func (r *rig) bridged() {
	node, gateway := r.entry, pair("10.244.1.129", "fd00:244:1::8001")
	node.IP(r.t, "link add cni0 up type bridge", "addr add "+gateway[0].String()+"/25 dev cni0", "addr add "+gateway[1].String()+"/113 dev cni0 nodad")
	r.t.Cleanup(func() { node.IP(r.t, "link del cni0") })
	for i, name := range []string{"c1", "d1"} {
		pod := &host{testenv.NewNamespace(r.t, name), name, pair("10.244.1.13%d", "fd00:244:1::801%d", i), node}
		testenv.Veth(r.t, node.Namespace, "to-"+name, pod.Namespace, "eth0")
		node.IP(r.t, "link set to-"+name+" master cni0", "link set to-"+name+" type bridge_slave hairpin on")
		pod.IP(r.t, "addr add "+pod.addrs[0].String()+"/25 dev eth0", "addr add "+pod.addrs[1].String()+"/113 dev eth0 nodad",
			"route add default via "+gateway[0].String(), "route add default via "+gateway[1].String())
		r.pods[name] = pod
		r.agents[0].SetPod(name, &Pod{Namespace: "app", IPs: pod.addrs[:]})
		r.t.Cleanup(func() {
			delete(r.pods, name)
			node.IP(r.t, "link del to-"+name)
		})
	}
}

func TestOnABridge(t *testing.T) {
	r := newRig(t)
	if _, err := r.entry.Command("cat", "/proc/sys/net/bridge/bridge-nf-call-iptables").Output(); err != nil {
		t.Skip("the br_netfilter module is not loaded")
	}
	r.bridged()
	r.serve("c1", 5060)
	r.outside.serve(t, 7)
	for _, mode := range []v1beta1.Forwarding{nat, direct} {
		r.apply(newService("sip", mode, "5000-5999/tcp+udp", "c1"))
		for f := range family(2) {
			for _, from := range []*host{r.outside, r.pods["d1"], r.pods["c1"], r.entry} {
				from.from(f, 0).reaches(t, "tcp", vip.at(f, 5060), "c1", 5060)
				from.from(f, 0).reaches(t, "udp", vip.at(f, 5060), "c1", 5060)
			}
			r.pods["d1"].from(f, 0).reaches(t, "udp", r.pods["c1"].addrs.at(f, 5060), "c1", 5060)
			equal(t, "the pod's source", r.seenAs(r.pods["c1"], f, 5001), vip.at(f, 5001))
		}
	}
}

func TestChecksumsThatAreUnfinishedOrAbsent(t *testing.T) {
	testenv.Require(t, "ethtool")
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		pod := r.pods["a1"]
		pod.Run(t, "ethtool", "-K", "eth0", "tx", "on")
		defer pod.Run(t, "ethtool", "-K", "eth0", "tx", "off")
		pod.serve(t, 205)
		r.outside.serve(t, 7)
		r.apply(newService("s", mode, "100-109->200-209/tcp+udp", "a1"))
		r.client(f, 1).reaches(t, "tcp", vip.at(f, 105), "a1", 205)
		r.pods["a1"].from(f, 0).reaches(t, "udp", vip.at(f, 105), "a1", 205)
		equal(t, "the pod's source", r.seenAs(pod, f, 201), vip.at(f, 101))
		if f == 0 {
			answers := r.outside.listenRaw(t, f, unix.IPPROTO_UDP)
			r.outside.sendRaw(t, unix.IPPROTO_UDP, vip[f], []byte{0, 9, 0, 105, 0, 9, 0, 0, 'x'})
			receive(t, answers, func(datagram []byte) bool { return binary.BigEndian.Uint16(datagram) == 105 })
		}
	})
}

func TestUnknownCIDRsAreReported(t *testing.T) {
	r := newRig(t)
	a := r.agents[0]
	a.SetNode("node1", &cluster.Node{Internal: r.entry.addrs[:]})
	r.apply(newService("dns", nat, "spec:53/tcp+udp", "a1"))
	equal(t, "the faults while no source is rewritten", a.checkNow(t), "")
	r.apply(newService("rtp", nat, "16384-32767/udp", "a1"))
	equal(t, "the faults", a.checkNow(t), reasonClusterCIDRsUnknown)
	a.SetClusterCIDRs([]netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:244::/32")})
	equal(t, "the faults with the flag", a.checkNow(t), "")
}
