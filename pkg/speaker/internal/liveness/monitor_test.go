package liveness

import (
	"bufio"
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	ossignal "os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

const (
	// memberVar makes the test binary one member: "index size keyByte addressFormat".
	memberVar = "LB_TEST_GOSSIP_MEMBER"
	// soakVar is how long TestSoak runs.
	soakVar = "LB_TEST_SOAK"

	ipv4Format, ipv6Format = "192.0.2.%d", "2001:db8::%d"
	patience               = 30 * time.Second
)

func TestMain(m *testing.M) {
	if settings := os.Getenv(memberVar); settings != "" {
		if err := runMember(settings); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	testenv.Main(m)
}

// runMember prints "<peer> <state>" at each change.
func runMember(settings string) error {
	var index, size int
	var key byte
	var format string
	if _, err := fmt.Sscan(settings, &index, &size, &key, &format); err != nil {
		return err
	}
	wake := make(chan struct{}, 1)
	monitor, err := Listen(Options{Node: strconv.Itoa(index), Port: 7956, FailoverTime: DefaultFailoverTime, RestartHold: time.Hour, Wake: wake})
	if err != nil {
		return err
	}
	if err := monitor.SetKey(testKey(key)); err != nil {
		return err
	}
	members := map[string]netip.AddrPort{}
	for i := range size {
		members[strconv.Itoa(i)] = netip.AddrPortFrom(netip.MustParseAddr(fmt.Sprintf(format, i+1)), 7956)
	}
	monitor.SetMembers(members)
	go func() {
		last := &gossip.View{}
		for range wake {
			view := monitor.View()
			for name, peer := range view.Peers {
				if peer.State != last.Peers[name].State {
					fmt.Println(name, peer.State)
				}
			}
			last = view
			monitor.Ready()
		}
	}()
	ctx, stop := ossignal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	monitor.Run(ctx)
	return nil
}

// cluster is one real process in each of some namespaces on a switch.
type cluster struct {
	t         *testing.T
	format    string
	lan       *testenv.Bridge
	hosts     []*testenv.Namespace
	ports     []string
	processes []*exec.Cmd

	mu     sync.Mutex
	states map[[2]int]string
	// changes counts each state's appearances.
	changes map[string]int
}

func newCluster(t *testing.T, size int, format string) *cluster {
	testenv.Require(t, "nft")
	c := &cluster{
		t: t, format: format, lan: testenv.NewBridge(t, "lan"), processes: make([]*exec.Cmd, size),
		states: map[[2]int]string{}, changes: map[string]int{},
	}
	c.lan.RunInput(t, "table bridge faults { chain forward { type filter hook forward priority 0; }; }", "nft", "-f", "-")
	for i := range size {
		host := testenv.NewNamespace(t, "node")
		address := fmt.Sprintf(format, i+1) + map[string]string{ipv4Format: "/24", ipv6Format: "/64"}[format]
		c.hosts, c.ports = append(c.hosts, host), append(c.ports, c.lan.Plug(t, host, "eth0", address))
	}
	for i := range size {
		c.start(i, 1)
	}
	for i := range size {
		c.await(i, gossip.Up)
	}
	return c
}

func (c *cluster) start(i int, key byte) {
	self, err := os.Executable()
	if err != nil {
		c.t.Fatal(err)
	}
	cmd := c.hosts[i].Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), fmt.Sprintf("%s=%d %d %d %s", memberVar, i, len(c.hosts), key, c.format)), os.Stderr
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	c.processes[i] = cmd
	go func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			name, state, _ := strings.Cut(lines.Text(), " ")
			subject, _ := strconv.Atoi(name)
			c.mu.Lock()
			c.states[[2]int{i, subject}] = state
			c.changes[state]++
			c.mu.Unlock()
		}
	}()
}

func (c *cluster) signal(i int, signal syscall.Signal) {
	if err := c.processes[i].Process.Signal(signal); err != nil {
		c.t.Fatal(err)
	}
	if signal == syscall.SIGTERM || signal == syscall.SIGKILL {
		_ = c.processes[i].Wait()
	}
}

func (c *cluster) drop(match string) {
	c.lan.Run(c.t, "nft", "add rule bridge faults forward "+match+" drop")
}

// allSay checks that every other member holds the subject to be in one of the states.
func (c *cluster) allSay(subject int, states ...gossip.State) func() error {
	return func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		for i := range c.hosts {
			got := c.states[[2]int{i, subject}]
			if i != subject && !slices.ContainsFunc(states, func(s gossip.State) bool { return s.String() == got }) {
				return fmt.Errorf("%d holds %d to be %q, want %v", i, subject, got, states)
			}
		}
		return nil
	}
}

func (c *cluster) await(subject int, state gossip.State) {
	c.t.Helper()
	testenv.Eventually(c.t, patience, c.allSay(subject, state))
}

func TestEitherSignOfLifeFromTheKernelHoldsANode(t *testing.T) {
	for _, test := range []struct{ name, format, blocked string }{
		{"IPv4 echo", ipv4Format, "meta l4proto tcp"},
		{"IPv4 reset", ipv4Format, "icmp type echo-request"},
		{"IPv6 echo", ipv6Format, "meta l4proto tcp"},
		{"IPv6 reset", ipv6Format, "icmpv6 type echo-request"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3, test.format)
			c.drop(test.blocked)
			c.signal(0, syscall.SIGTERM)
			c.await(0, gossip.Held)
			testenv.Consistently(t, time.Second, c.allSay(0, gossip.Held))
			c.lan.IP(t, "link set "+c.ports[0]+" down")
			c.await(0, gossip.Down)
			c.lan.IP(t, "link set "+c.ports[0]+" up")
			c.start(0, 1)
			c.await(0, gossip.Up)
		})
	}
}

func TestAProcessWithAnotherKeyCannotTakePart(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, ipv4Format)
	c.signal(0, syscall.SIGTERM)
	c.await(0, gossip.Held)
	c.start(0, 2)
	testenv.Consistently(t, 1500*time.Millisecond, c.allSay(0, gossip.Held))
	c.signal(0, syscall.SIGKILL)
	c.start(0, 1)
	c.await(0, gossip.Up)
}

// TestSoak is for a machine that something else overloads. Each cluster ends with a
// real death, to show that it would have seen one.
func TestSoak(t *testing.T) {
	duration, err := time.ParseDuration(os.Getenv(soakVar))
	if err != nil {
		t.Skipf("set %s=10m to run it", soakVar)
	}
	for _, loss := range []int{0, 2} {
		t.Run(fmt.Sprintf("%d%% loss", loss), func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 5, ipv4Format)
			c.drop(fmt.Sprintf("numgen random mod 100 offset 1 <= %d", loss))
			c.mu.Lock()
			clear(c.changes)
			c.mu.Unlock()
			time.Sleep(duration)
			c.mu.Lock()
			load, _ := os.ReadFile("/proc/loadavg")
			t.Logf("changes of state in %v: %v; load average %s", duration, c.changes, load)
			if c.changes[gossip.Down.String()] > 0 {
				t.Error("a live node was declared Down")
			}
			c.mu.Unlock()
			c.lan.IP(t, "link set "+c.ports[0]+" down")
			c.await(0, gossip.Down)
		})
	}
}
