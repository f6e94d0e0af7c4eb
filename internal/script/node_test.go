package script

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	clusterview "github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
)

// The networks are the lab's.
var (
	lanCIDRs        = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("2001:db8:1::/64")}
	routerAddresses = []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8:1::1")}
	clientAddresses = []netip.Addr{netip.MustParseAddr("198.51.100.120"), netip.MustParseAddr("2001:db8:2::120")}
	apiAddress      = netip.MustParseAddr("192.0.2.5")
	clusterCIDRs    = append([]netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:10:244::/48")}, serviceCIDRs...)
)

func onLAN(ip netip.Addr) bool { return lanCIDRs[0].Contains(ip) || lanCIDRs[1].Contains(ip) }

// ofFamily picks, from an IPv4 and an IPv6 address, the one that can talk to ip.
func ofFamily(pair []netip.Addr, ip netip.Addr) netip.Addr {
	if ip.Is4() {
		return pair[0]
	}
	return pair[1]
}

// node is a machine. Its kernel outlives its speaker, which is nil while none runs.
type node struct {
	c         *cluster
	name      string
	addresses []netip.Addr
	podCIDRs  []netip.Prefix
	link      clusterview.Link
	pods      int
	speaker   *speaker

	kernel dataplane.State
	// connections are those in direct mode that were open to its pods at the last check.
	connections []directConnection
	// sockets are those of the host's own programs.
	sockets []forwarding.HostPort
	// refuses is the LoadBalancer whose changes the kernel does not take, or "all".
	refuses string
	// unplugged is also true of a node that has crashed.
	unplugged, gossipBlocked bool
	// Nodes on different sides cannot reach each other. All reach the router, the clients and the API server.
	side int
	// renewed is when its speaker last wrote its Lease.
	renewed time.Duration
}

func (c *cluster) addNode() *node {
	number := len(c.nodes) + 1
	n := &node{
		c: c, name: fmt.Sprint("node-", number),
		addresses: []netip.Addr{nth(lanCIDRs[0], 10+number), netip.MustParseAddr(fmt.Sprint("2001:db8:1::", 10+number))},
		podCIDRs: []netip.Prefix{
			netip.MustParsePrefix(fmt.Sprintf("10.244.%d.0/24", number)), netip.MustParsePrefix(fmt.Sprintf("fd00:10:244:%d::/64", number)),
		},
		link: clusterview.Link{Name: "eth0", MAC: clusterview.MAC{2, 0, 0, 0, 0, byte(number)}, Subnets: lanCIDRs},
	}
	o := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.name, Labels: map[string]string{corev1.LabelHostname: n.name}}}
	for i, ip := range n.addresses {
		o.Status.Addresses = append(o.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip.String()})
		o.Spec.PodCIDRs = append(o.Spec.PodCIDRs, n.podCIDRs[i].String())
	}
	_, err := c.api.create(o)
	c.must(err)
	c.nodes = append(c.nodes, n)
	return n
}

// node gives nil for a name that no node has.
func (c *cluster) node(name string) *node {
	if i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.name == name }); i >= 0 {
		return c.nodes[i]
	}
	return nil
}

func (n *node) String() string { return n.name }

func (n *node) reaches(other *node) bool {
	return n == other || !n.unplugged && !other.unplugged && n.side == other.side
}

func (n *node) running() *process {
	if n.speaker == nil {
		return nil
	}
	return n.speaker.process
}

func (n *node) start() {
	if n.speaker != nil && n.speaker.gossip.phase == leaving {
		n.kill()
	}
	if n.speaker == nil {
		n.speaker = startSpeaker(n)
	}
}

func (n *node) stop() {
	if n.speaker != nil && n.speaker.gossip.phase != leaving {
		n.speaker.leave()
	}
}

func (n *node) kill() {
	if n.speaker != nil {
		for _, one := range n.speaker.bgp.all {
			n.speaker.bgp.close(one, true)
		}
		n.speaker.dead = true
		n.speaker = nil
	}
}

func (n *node) setUnplugged(unplugged bool) {
	if n.unplugged != unplugged && n.speaker != nil {
		n.speaker.after(0, n.speaker.linksChanged)
	}
	n.unplugged = unplugged
}

// newPod makes a running pod. "sip-2" has the label app=sip, as has "sip".
func (n *node) newPod(k key) *corev1.Pod {
	n.pods++
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: k.Namespace, Name: k.Name, Labels: map[string]string{"app": ordinal.ReplaceAllString(k.Name, "")}},
		Spec:       corev1.PodSpec{NodeName: n.name, Containers: []corev1.Container{{Name: "app"}}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	}
	for _, cidr := range n.podCIDRs {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: nth(cidr, 2+(n.pods-1)%250).String()})
	}
	return pod
}
