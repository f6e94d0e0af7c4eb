package lab

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	maxNodes      = 100
	kubeProxyPort = 10256
)

// cniRules masquerade what pods send out of the cluster from a random port, as flannel does.
var cniRules = fmt.Sprintf(`
table inet cni {
	chain postrouting {
		type nat hook postrouting priority srcnat;
		ip saddr %[1]s ip daddr != %[1]s masquerade fully-random
		ip6 saddr %[2]s ip6 daddr != %[2]s masquerade fully-random
	}
}`, PodNet.V4, PodNet.V6)

// Node is a host on the LAN with a Node object. Pods' packets are routed, with no overlay.
type Node struct {
	Name string
	// Client probes from the node, and holds its namespace and addresses.
	Client
	Cable
	Speaker, KubeProxy *Process

	pods    Subnets
	lastPod int
}

func (n *Node) String() string { return n.Name }

// Node returns the node of that name, or nil.
func (l *Lab) Node(name string) *Node {
	return l.findNode(func(n *Node) bool { return n.Name == name })
}

// NodesExcept returns the other nodes.
func (l *Lab) NodesExcept(nodes ...*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(l.Nodes), func(n *Node) bool { return slices.Contains(nodes, n) })
}

func (l *Lab) findNode(match func(*Node) bool) *Node {
	if i := slices.IndexFunc(l.Nodes, match); i >= 0 {
		return l.Nodes[i]
	}
	return nil
}

// AddNode adds a node and, unless the lab is Manual, waits for its speaker.
func (l *Lab) AddNode() *Node {
	l.t.Helper()
	n := l.addNode()
	n.waitForProxy()
	if !l.options.Manual {
		n.Speaker.Start()
		l.waitHTTP(n.Namespace, speakerPort, "/readyz")
	}
	return n
}

func (l *Lab) addNode() *Node {
	l.t.Helper()
	index := len(l.Nodes)
	if index == maxNodes {
		l.t.Fatalf("the LAN has room for %d nodes", maxNodes)
	}
	n := &Node{Name: fmt.Sprint("node-", index+1), pods: podSubnets(index)}
	ns := l.newHost(n.Name)
	l.forward(ns)
	n.Client = l.client(ns, LANNet, firstNodeHost+index)
	n.Cable = l.plug(ns, firstNodeHost+index)

	ns.IP(l.t, viaRouter...)
	podNet := PodNet.String()
	if l.options.CNI == nil {
		n.routePods(index)
	} else {
		podNet = l.options.CNI.PodCIDR().String()
	}
	n.Register()

	n.Speaker = l.Process(ns, "speaker-"+n.Name, Binary(), slices.Concat(
		[]string{"speaker", "--namespace", Namespace, "--node-name", n.Name}, l.options.SpeakerArgs)...)
	n.Speaker.Env = l.environment("speaker")
	n.KubeProxy = l.Process(ns, "kube-proxy-"+n.Name, "kube-proxy", "--kubeconfig="+l.Kubeconfig("kube-proxy"),
		"--hostname-override="+n.Name, "--proxy-mode="+string(l.options.Proxy), "--cluster-cidr="+podNet,
		"--conntrack-max-per-core=0", "--oom-score-adj=0")
	if l.options.Proxy != NoProxy {
		n.KubeProxy.Start()
	}
	l.Nodes = append(l.Nodes, n)
	return n
}

// routePods is the node's part of the lab's own pod network.
func (n *Node) routePods(index int) {
	commands := addAddresses("lo", n.gatewayCIDRs())
	commands = append(commands, "route add unreachable "+n.pods.V4.String(), "route add unreachable "+n.pods.V6.String())
	for other := range maxNodes {
		if other != index {
			v4, v6 := LANNet.host(firstNodeHost + other)
			commands = append(commands, fmt.Sprintf("route add %s via %s", podSubnets(other).V4, v4),
				fmt.Sprintf("route add %s via %s", podSubnets(other).V6, v6))
		}
	}
	n.IP(n.lab.t, commands...)
	n.RunInput(n.lab.t, cniRules, "nft", "-f", "-")
}

func podSubnets(index int) Subnets {
	return Subnets{
		netip.MustParsePrefix(fmt.Sprintf("10.244.%d.0/24", index+1)),
		netip.MustParsePrefix(fmt.Sprintf("fd00:10:244:%d::/64", index+1)),
	}
}

func (n *Node) gatewayCIDRs() []string {
	v4, v6 := n.pods.host(1)
	return []string{v4.String() + "/32", v6.String() + "/128"}
}

func (n *Node) waitForProxy() {
	if n.KubeProxy.Running() {
		n.lab.waitHTTP(n.Namespace, kubeProxyPort, "/livez")
	}
}

// Register creates the Node object, as a kubelet would. A scenario needs it only after deleting one.
func (n *Node) Register() {
	l := n.lab
	l.t.Helper()
	_, err := l.Kube.CoreV1().Nodes().Create(context.Background(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: map[string]string{corev1.LabelHostname: n.Name, corev1.LabelOSStable: "linux"}},
		Spec:       corev1.NodeSpec{PodCIDR: n.pods.V4.String(), PodCIDRs: []string{n.pods.V4.String(), n.pods.V6.String()}},
		Status: corev1.NodeStatus{
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: n.V4.String()},
				{Type: corev1.NodeInternalIP, Address: n.V6.String()},
				{Type: corev1.NodeHostName, Address: n.Name},
			},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}, metav1.CreateOptions{})
	l.must(err)
}

// SetShuttingDown writes the Node's Ready condition as a kubelet does in a graceful shutdown, or after the boot.
func (n *Node) SetShuttingDown(down bool) {
	ready := `status: "True"`
	if down {
		ready = `status: "False", reason: KubeletNotReady, message: node is shutting down`
	}
	n.lab.Patch("nodes", n.Name, "{status: {conditions: [{type: Ready, "+ready+"}]}}", "status")
}

// Label sets a label on the Node.
func (n *Node) Label(key, value string) {
	n.lab.Patch("nodes", n.Name, fmt.Sprintf("{metadata: {labels: {%q: %q}}}", key, value))
}

// Unlabel removes a label from the Node.
func (n *Node) Unlabel(key string) {
	n.lab.Patch("nodes", n.Name, fmt.Sprintf("{metadata: {labels: {%q: null}}}", key))
}

// Ruleset is the output of `nft list ruleset`.
func (n *Node) Ruleset() string { return n.Run(n.lab.t, "nft", "list", "ruleset") }

// Rules joins the blocks of the ruleset that have a heading, such as "set members".
func (n *Node) Rules(heading string) (rules string) {
	for _, block := range strings.Split(n.Ruleset(), heading+" {")[1:] {
		body, _, _ := strings.Cut(block, "\n\t}")
		rules += body
	}
	return rules
}

// WaitPods waits until the speaker's rules have all these pods, in each of their families.
func (n *Node) WaitPods(pods ...*Pod) {
	n.lab.t.Helper()
	n.WaitPodsIn(1, pods...)
}

// WaitPodsIn is WaitPods for pods that so many Services lead to.
func (n *Node) WaitPodsIn(services int, pods ...*Pod) {
	n.lab.t.Helper()
	n.lab.Eventually(func() error {
		members := n.Members("members")
		for _, pod := range pods {
			for _, ip := range pod.addresses() {
				if members[ip] < services {
					return fmt.Errorf("%s forwards to %s for %d of %d Services", n, ip, members[ip], services)
				}
			}
		}
		return nil
	})
}

// Members counts the elements of one of the speaker's sets that have each address.
func (n *Node) Members(set string) map[netip.Addr]int {
	counts := map[netip.Addr]int{}
	for word := range strings.FieldsSeq(n.Rules("set " + set)) {
		if ip, err := netip.ParseAddr(strings.TrimSuffix(word, ",")); err == nil {
			counts[ip]++
		}
	}
	return counts
}

// FlushRuleset removes every nftables table, as a firewall reload does. Only the CNI's comes back by itself.
func (n *Node) FlushRuleset() {
	n.RunInput(n.lab.t, "flush ruleset\n"+cniRules, "nft", "-f", "-")
}
