package layer2

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/healthz"
	"github.com/lb-controller/lb-controller/pkg/speaker"
)

const (
	probesPort = 7957
	refused    = "operation not permitted"
)

// seizeTables has another program own the speaker's tables in the given families, which empties
// them. Until release, the kernel refuses all of the speaker's changes.
func seizeTables(t *testing.T, l *lab.Lab, node *lab.Node, families ...string) (release func()) {
	nft := node.Command("nft", "-i")
	input, err := nft.StdinPipe()
	if err == nil {
		err = nft.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	release = func() { _ = input.Close(); _ = nft.Wait() }
	t.Cleanup(release)
	var commands string
	for _, family := range families {
		commands += fmt.Sprintf("add table %[1]s lb-controller; delete table %[1]s lb-controller; add table %[1]s lb-controller { flags owner; }; ", family)
	}
	fmt.Fprintln(input, commands)
	l.Eventually(func() error {
		if rules := node.Ruleset(); strings.Count(rules, "flags owner") != len(families) {
			return fmt.Errorf("the tables are not seized:\n%s", rules)
		}
		return nil
	})
	return release
}

// answersHTTP checks a page on a node: that it is 200 or, given a cause, that it is 503 with that.
func answersHTTP(node *lab.Node, port int, path, cause string) func() error {
	return func() error {
		page, err := lab.HTTPGet(node.Namespace, port, path)
		switch {
		case cause == "":
			return err
		case err == nil || !strings.Contains(err.Error(), "503") || !strings.Contains(page, cause):
			return fmt.Errorf("%s of %s gave %q (%s); want 503 with %q", path, node, page, fmt.Sprint(err), cause)
		}
		return nil
	}
}

// site has a Service on layer 2 that any node may announce, one by BGP with one entry, and one by ECMP.
type site struct {
	*lab.Lab
	lan, single, spread netip.Addr
}

func serveByBothProtocols(l *lab.Lab) site {
	l.Apply(lab.BGP)
	// The pods are on the node that fails, which a direct Service could not do without.
	const nat = ", lb-controller.dev/forwarding: nat"
	const lanPool, routedPool = "lb-controller.dev/pool: lan" + nat, "lb-controller.dev/pool: routed" + nat
	applyService(l, "sip", 5060, lanPool)
	applyService(l, "single", 5060, routedPool+", "+ranged)
	applyService(l, "spread", 5060, routedPool)
	for _, name := range []string{"sip", "single", "spread"} {
		l.AddPod(name+"-0", l.Nodes[0])
	}
	s := site{l, l.WaitReady("sip")[0], l.WaitReady("single")[0], l.WaitReady("spread")[0]}
	l.Router.WaitNextHops(s.spread, len(l.Nodes))
	return s
}

// preferFirst makes node-1 the entry of every address, so that one failure tries them all.
func preferFirst(l *lab.Lab) {
	advertise(l, "ipAddressPools: [lan], preferredNodeSelectors: [{weight: 50, preference: {matchLabels: {kubernetes.io/hostname: node-1}}}]")
}

func (s site) waitEntry(entry *lab.Node, spread ...*lab.Node) {
	s.Eventually(answeredBy(s.Lab, s.lan, entry))
	s.Eventually(routedTo(s.Lab, s.single, entry))
	s.Eventually(routedTo(s.Lab, s.spread, spread...))
	s.waitServed()
}

func (s site) waitHandedOver(from *lab.Node) {
	s.WaitAnswerer(s.lan, from)
	s.Eventually(routedTo(s.Lab, s.spread, s.NodesExcept(from)...))
	s.Eventually(func() error {
		if hops := s.Router.NextHops(s.single); len(hops) != 1 || hops[0] == from {
			return fmt.Errorf("%s is routed to %v, want one node other than %s", s.single, hops, from)
		}
		return nil
	})
	s.waitServed()
}

func (s site) waitServed() {
	s.LAN.WaitAnswer(lab.UDP, s.lan, 5060)
	s.Outside.WaitAnswer(lab.UDP, s.single, rtpPort)
	s.Outside.WaitAnswer(lab.TCP, s.spread, 5060)
}

func routedTo(l *lab.Lab, address netip.Addr, want ...*lab.Node) func() error {
	return func() error {
		got := l.Router.NextHops(address)
		if len(got) != len(want) || slices.ContainsFunc(want, func(n *lab.Node) bool { return !slices.Contains(got, n) }) {
			return fmt.Errorf("%s is routed to %v, want %v", address, got, want)
		}
		return nil
	}
}

func TestANodeWhoseRulesFailHandsOver(t *testing.T) {
	l := start(t)
	preferFirst(l)
	s, first := serveByBothProtocols(l), l.Nodes[0]
	s.waitEntry(first, l.Nodes...)

	release := seizeTables(t, l, first, "ip", "ip6")
	s.waitHandedOver(first)
	l.Eventually(answersHTTP(first, probesPort, "/readyz", refused))
	l.Eventually(answersHTTP(first, probesPort, "/healthz", ""))
	for _, name := range []string{"sip", "single", "spread"} {
		l.WaitCondition(name, "Degraded", true, "NodeFailed", first.Name, refused)
		l.WaitReady(name)
	}

	t.Log("it wins no new address, and one that only it could serve says why it is not served")
	applyService(l, "new", 5060, "lb-controller.dev/pool: lan")
	l.AddPod("new-0", l.Nodes[1])
	fresh := l.WaitReady("new")[0]
	l.WaitAnswerer(fresh, first)
	l.LAN.WaitAnswer(lab.UDP, fresh, 5060)
	applyService(l, "local", 5060, "lb-controller.dev/pool: lan", "externalTrafficPolicy: Local")
	l.AddPod("local-0", first)
	l.WaitCondition("local", "Announced", false, "NodeFailed", first.Name, refused)

	t.Log("it comes back when well")
	release()
	l.Eventually(answersHTTP(first, probesPort, "/readyz", ""))
	l.Eventually(answeredBy(l, fresh, first))
	l.LAN.WaitAnswer(lab.UDP, l.WaitReady("local")[0], 5060)
	s.waitEntry(first, l.Nodes...)

	t.Log("and all of that needs no API server")
	l.Controller.MayExit = true // It has lost its Lease.
	l.StopAPIServer()
	release = seizeTables(t, l, first, "ip", "ip6")
	s.waitHandedOver(first)
	release()
	s.waitEntry(first, l.Nodes...)
}

func TestWhenEveryNodeFailsWhatFlowsGoesOn(t *testing.T) {
	l := start(t)
	preferFirst(l)
	s, first := serveByBothProtocols(l), l.Nodes[0]
	s.waitEntry(first, l.Nodes...)
	call := l.LAN.Dial(lab.TCP, s.lan, 5060)
	mustAsk(t, call, "sip-0")

	// The IPv4 rules stay, but nothing can be changed. The entry fails last, so it is never relieved.
	for _, node := range slices.Backward(l.Nodes) {
		seizeTables(t, l, node, "ip6")
	}
	for _, node := range l.Nodes {
		l.Eventually(answersHTTP(node, probesPort, "/readyz", refused))
	}
	applyService(l, "new", 5060, "lb-controller.dev/pool: lan")
	l.AddPod("new-0", first)
	for _, kind := range []string{"Programmed", "Announced", "Ready"} {
		l.WaitCondition("new", kind, false, "NodeFailed", refused)
	}
	l.WaitCondition("sip", "Ready", false, "NodeFailed", refused)
	l.Eventually(answeredBy(l, l.Addresses("new")[0]))
	l.Consistently(time.Second, keptBy(l, s.lan, first))
	s.waitServed()
	mustAsk(t, call, "sip-0")

	t.Log("also when the speakers fail from their start")
	for _, node := range l.Nodes {
		node.Speaker.Stop()
	}
	for _, node := range l.Nodes {
		node.Speaker.Start()
	}
	for _, node := range l.Nodes {
		l.Eventually(answersHTTP(node, probesPort, "/readyz", refused))
	}
	l.Eventually(answeredBy(l, s.lan, first))
	l.Eventually(routedTo(l, s.single, first))
	l.Consistently(time.Second, keptBy(l, s.lan, first))
	s.waitServed()
	l.WaitCondition("new", "Announced", false, "NodeFailed", refused)
}

// stallVar names a file, and makes this binary a speaker whose log blocks while that exists.
const stallVar = "LB_TEST_STALL_WHILE"

type stallingLog struct{ while string }

func (s stallingLog) Write(line []byte) (int, error) {
	for _, err := os.Stat(s.while); err == nil; _, err = os.Stat(s.while) {
		time.Sleep(10 * time.Millisecond)
	}
	return os.Stderr.Write(line)
}

func runStallingSpeaker(while, node string) error {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	log, health := slog.New(slog.NewTextHandler(stallingLog{while}, nil)), new(speaker.Health)
	handler := healthz.Checks{Live: health.Live, Ready: health.Ready}.Handler(healthz.NewRegistry(), false)
	go healthz.Serve(context.Background(), fmt.Sprint(":", probesPort), handler, log)
	return speaker.Run(context.Background(), speaker.Options{Config: config, Namespace: lab.Namespace, Node: node, Log: log, Health: health})
}

func TestAStuckSpeakerHandsOver(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy, Manual: true})
	first, while := l.Nodes[0], l.Dir+"/stall"
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	first.Speaker.Program, first.Speaker.Args = self, []string{first.Name}
	first.Speaker.Env = append(first.Speaker.Env, stallVar+"="+while)
	l.StartOurs()
	l.Apply(lab.Layer2)
	preferFirst(l)
	s := serveByBothProtocols(l)
	s.waitEntry(first, l.Nodes...)

	// The loop logs that it will restore the rules, and gets no further.
	l.WriteFile("stall", "")
	first.FlushRuleset()
	s.waitHandedOver(first)
	l.Eventually(answersHTTP(first, probesPort, "/healthz", "stuck"))
	l.Eventually(answersHTTP(first, probesPort, "/readyz", "stuck"))
	for _, name := range []string{"sip", "single", "spread"} {
		l.WaitCondition(name, "Degraded", true, "NodeFailed", first.Name, "stuck")
		l.WaitReady(name)
	}

	if err := os.Remove(while); err != nil {
		t.Fatal(err)
	}
	l.Eventually(answersHTTP(first, probesPort, "/readyz", ""))
	s.waitEntry(first, l.Nodes...)
	l.Eventually(hasFault(l, first, "NodeFailed", "", false))
}

func TestAFullLogPipeStopsNeitherDaemon(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 1, Proxy: lab.NoProxy, Manual: true})
	node := l.Nodes[0]
	for _, daemon := range []*lab.Process{l.Controller, node.Speaker} {
		path := l.Dir + "/" + daemon.Name + "-pipe"
		node.Run(t, "mkfifo", path)
		pipe, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = pipe.Close() })
		_ = pipe.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		if _, err := io.WriteString(pipe, strings.Repeat("\n", 4<<20)); !os.IsTimeout(err) {
			t.Fatalf("the pipe is not full: %v", err)
		}
		daemon.Program, daemon.Args = "sh", append([]string{"-c", `exec "$@" 2>"$0"`, path, daemon.Program}, daemon.Args...)
	}
	l.StartOurs()
	l.Apply(lab.Layer2)
	vip, _ := serveFromOnePod(l)
	node.FlushRuleset()
	l.LAN.WaitAnswer(lab.UDP, vip, 5060)
	node.Speaker.Stop()
}
