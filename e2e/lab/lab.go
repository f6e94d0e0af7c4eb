// Package lab runs lb-controller's real binary in a small cluster made of network namespaces:
// etcd, kube-apiserver, kube-controller-manager, kube-proxy, a BGP router, nodes, pods and clients.
//
//	Outside ── 198.51.100.0/24 ── Router ──┬── 192.0.2.0/24 ──┬───────────┬──────────┐
//	                                      LAN           control plane   node-1 ... node-N
//	                                                                      │
//	                                                               pods, 10.244.N.0/24
//
// Every link carries IPv6 too. There is no kubelet: the lab writes Node and Pod status itself.
//
// A test package calls Main from TestMain, and each scenario calls Start. The control plane boots
// once and is emptied between scenarios; everything else is new each time, so a scenario may
// break whatever it likes. Scenarios must not run in parallel.
//
// Methods end the scenario when they fail, unless they return an error. An object's key is "name"
// or "namespace/name".
package lab

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

// T is what the lab needs of a test. Run provides one to programs that are not tests.
type T = testenv.T

// Namespace is the Kubernetes namespace of the controller, the speakers and their objects.
const Namespace = "lb-system"

// bpffs is in the lab's own mount namespace.
const bpffs = "/sys/fs/bpf"

// Patience is how long the lab waits for anything. It is generous because machines are busy.
const Patience = 45 * time.Second

// The lab's networks. Addresses .200 to .254, and ::200 up, are free for pools on the LAN.
var (
	LANNet      = Subnets{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("2001:db8:1::/64")}
	OutsideNet  = Subnets{netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("2001:db8:2::/64")}
	PodNet      = Subnets{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:10:244::/48")}
	ServiceNet  = Subnets{netip.MustParsePrefix("10.96.0.0/16"), netip.MustParsePrefix("fd00:10:96::/112")}
	WideLANPool = netip.MustParsePrefix("198.18.0.0/15") // The LAN client asks for these by ARP too.
)

// Layer2 is a pool named "lan", announced by ARP and NDP.
const Layer2 = `
apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata: {name: lan}
spec: {addresses: [192.0.2.200-192.0.2.249, "2001:db8:1::200-2001:db8:1::2ff"]}
---
apiVersion: lb-controller.dev/v1beta1
kind: L2Advertisement
metadata: {name: lan}
spec: {ipAddressPools: [lan]}
`

// BGP is a pool named "routed", announced to the router in its default configuration.
const BGP = `
apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata: {name: routed}
spec: {addresses: [203.0.113.10-203.0.113.249, "2001:db8:3::10-2001:db8:3::ff"]}
---
apiVersion: lb-controller.dev/v1beta1
kind: BGPPeer
metadata: {name: router}
spec: {peerAddress: 192.0.2.1, peerASN: 64512, myASN: 64513, dualStackAddressFamily: true}
---
apiVersion: lb-controller.dev/v1beta1
kind: BGPAdvertisement
metadata: {name: routed}
spec: {ipAddressPools: [routed]}
`

// ProxyMode is how kube-proxy runs.
type ProxyMode string

// The proxy modes.
const (
	NFTables ProxyMode = "nftables"
	IPTables ProxyMode = "iptables"
	NoProxy  ProxyMode = "none" // Quicker, for scenarios whose Services are all ranged or mixed.
)

// Options shape one scenario's lab. The zero value is three nodes, nftables and BIRD.
type Options struct {
	// Nodes is the number of nodes, at most 100.
	Nodes  int
	Proxy  ProxyMode
	Router RouterKind
	// CNI replaces the lab's own pod network.
	CNI CNI
	// Programs are further programs that the scenario needs.
	Programs []string
	// ControllerArgs and SpeakerArgs are added to the command lines.
	ControllerArgs, SpeakerArgs []string
	// NoBPFFS leaves the speakers nowhere to pin their programs. Otherwise they share one mount.
	NoBPFFS bool
	// RouterOff leaves the BGP daemon for Router.Configure to start.
	RouterOff bool
	// Manual leaves the controller and the speakers for the scenario to start.
	Manual bool
}

// Lab is one scenario's cluster.
type Lab struct {
	// Nodes are named node-1 and up.
	Nodes  []*Node
	Router *Router
	// LAN is a client beside the nodes. Outside is one behind the router.
	LAN, Outside Client
	// Controller runs beside the API server.
	Controller *Process
	// Switch is the LAN.
	Switch *testenv.Bridge
	// Dir holds the scenario's logs, and any files of its own.
	Dir string

	*ControlPlane

	t         T
	options   Options
	processes []*Process
	pods      map[string]*Pod
	applied   []objectRef
}

// Start builds a lab that lasts until the scenario ends, and waits until it is ready.
func Start(t T, options Options) *Lab {
	t.Helper()
	options.Nodes = cmp.Or(options.Nodes, 3)
	options.Proxy = cmp.Or(options.Proxy, NFTables)
	options.Router = cmp.Or(options.Router, BIRD)
	require(t, options)

	l := &Lab{t: t, options: options, pods: map[string]*Pod{}, ControlPlane: sharedControlPlane(t)}
	var err error
	l.Dir, err = os.MkdirTemp(stateDir, "scenario-")
	l.must(err)
	l.must(os.Chmod(l.Dir, 0o755)) // Some daemons drop root.
	t.Cleanup(l.empty)
	if !options.NoBPFFS {
		l.must(unix.Mount("bpf", bpffs, "bpf", 0, ""))
		t.Cleanup(func() { l.must(unix.Unmount(bpffs, unix.MNT_DETACH)) })
	}
	// Registered again below; this one serves a lab that fails half built.
	t.Cleanup(l.stopAll)

	l.buildNetwork()
	l.Controller = l.Process(l.Control, "controller", Binary(), slices.Concat(
		[]string{"controller", "--namespace", Namespace}, options.ControllerArgs)...)
	l.Controller.Env = l.environment("controller")
	for range options.Nodes {
		l.addNode()
	}
	t.Cleanup(l.finish)
	if options.CNI != nil {
		options.CNI.Install(l)
	}
	if !options.Manual {
		l.StartOurs()
	}
	for _, n := range l.Nodes {
		n.waitForProxy()
	}
	return l
}

// environment leaves our programs to collect garbage as they do by default, whatever the caller has set for the others.
func (l *Lab) environment(user string) []string {
	return []string{"KUBECONFIG=" + l.Kubeconfig(user), "GOGC="}
}

// StartOurs starts the controller and every speaker, and waits until they are ready.
func (l *Lab) StartOurs() {
	l.t.Helper()
	l.Controller.Start()
	for _, n := range l.Nodes {
		n.Speaker.Start()
	}
	l.WaitOurs()
}

// WaitOurs waits until the controller and the speakers, those that run, say that they are ready.
func (l *Lab) WaitOurs() {
	l.t.Helper()
	if l.Controller.Running() {
		l.waitHTTP(l.Control, controllerPort, "/readyz")
	}
	for _, n := range l.Nodes {
		if n.Speaker.Running() {
			l.waitHTTP(n.Namespace, speakerPort, "/readyz")
		}
	}
}

// Eventually calls check until it returns nil. It gives up after Patience, or as soon as one of
// the lab's processes has ended unasked.
func (l *Lab) Eventually(check func() error) {
	l.t.Helper()
	testenv.Eventually(l.t, Patience, func() error {
		l.t.Helper()
		l.must(l.crashed())
		return check()
	})
}

// Consistently calls check over and over for a while, and ends the scenario at its first error.
func (l *Lab) Consistently(during time.Duration, check func() error) {
	l.t.Helper()
	testenv.Consistently(l.t, during, check)
}

// WriteFile writes a file in Dir and returns its path.
func (l *Lab) WriteFile(name, content string) string {
	l.t.Helper()
	path := filepath.Join(l.Dir, name)
	l.must(os.MkdirAll(filepath.Dir(path), 0o755))
	l.must(os.WriteFile(path, []byte(content), 0o644))
	return path
}

func (l *Lab) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatalf("%v", err)
	}
}

func (l *Lab) crashed() error {
	for _, p := range l.processes {
		if err := p.crashed(); err != nil {
			return err
		}
	}
	return nil
}

// finish runs while the network still stands.
func (l *Lab) finish() {
	crash := l.crashed()
	if crash != nil && !l.t.Failed() {
		l.t.Errorf("%v", crash)
	}
	if l.t.Failed() {
		l.report()
	}
	l.stopAll()
}

func (l *Lab) stopAll() {
	for _, p := range l.processes {
		p.Kill()
	}
	for _, p := range l.pods {
		p.Crash()
	}
}

// Subnets is an IPv4 and an IPv6 prefix.
type Subnets struct{ V4, V6 netip.Prefix }

// host returns the address that ends in n in each family, such as 192.0.2.11 and 2001:db8:1::11.
func (s Subnets) host(n int) (v4, v6 netip.Addr) {
	b := s.V4.Addr().As4()
	b[3] = byte(n)
	return netip.AddrFrom4(b), netip.MustParseAddr(fmt.Sprintf("%s%d", s.V6.Addr(), n))
}

// cidrs returns host n's addresses with their prefix lengths.
func (s Subnets) cidrs(n int) []string {
	v4, v6 := s.host(n)
	return []string{netip.PrefixFrom(v4, s.V4.Bits()).String(), netip.PrefixFrom(v6, s.V6.Bits()).String()}
}

func (s Subnets) String() string { return s.V4.String() + "," + s.V6.String() }
