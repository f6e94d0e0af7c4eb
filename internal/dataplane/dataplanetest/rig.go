package dataplanetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/internal/speaker/host"
)

// Rig is the network with a back end on each node. It plays the speakers' part.
type Rig struct {
	*Network
	Agents []*Agent
	// Entry is the node that announces.
	Entry    *Host
	t        testing.TB
	driver   Driver
	services map[string]*Service
}

// Agent is what a speaker has for forwarding.
type Agent struct {
	*forwarding.Resolver
	Backend dataplane.Backend
	// State is what the back end has been given.
	State dataplane.State
	Woken chan struct{}
	// Stop ends the agent and leaves the kernel as it is.
	Stop func()
	host *host.Watcher
}

// NewRig starts the agents on nodes that have nothing of ours.
func (d Driver) NewRig(t testing.TB) *Rig {
	network := *theNetwork(t)
	network.Nodes = network.Nodes[:cmp.Or(d.nodes, len(network.Nodes))]
	r := &Rig{Network: &network, t: t, driver: d, services: map[string]*Service{}, Agents: make([]*Agent, len(network.Nodes))}
	r.onEachNode(r.Wipe)
	r.onEachNode(r.start)
	t.Cleanup(func() { r.onEachNode(func(i int) error { r.Agents[i].Stop(); return nil }) })
	r.EnterAt(0)
	return r
}

// EachFamily runs a test for IPv4 and for IPv6, each on a fresh rig.
func (d Driver) EachFamily(t *testing.T, test func(t *testing.T, r *Rig, f Family)) {
	for f, name := range []string{"IPv4", "IPv6"} {
		t.Run(name, func(t *testing.T) { test(t, d.NewRig(t), Family(f)) })
	}
}

// EachMode runs a test for both families in nat and in direct. A back end with Programs leaves nat to another.
func (d Driver) EachMode(t *testing.T, test func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding)) {
	for _, mode := range []v1beta1.Forwarding{nat, direct} {
		if mode == nat && d.Programs {
			continue
		}
		t.Run(string(mode), func(t *testing.T) {
			d.EachFamily(t, func(t *testing.T, r *Rig, f Family) { test(t, r, f, mode) })
		})
	}
}

// onEachNode works on the nodes side by side, since the kernel spends most of the time waiting.
func (r *Rig) onEachNode(work func(i int) error) {
	r.t.Helper()
	var working errgroup.Group
	for i := range r.Nodes {
		working.Go(func() error { return work(i) })
	}
	Must(r.t, working.Wait())
}

// Wipe takes from a node all of ours, and all of conntrack.
func (r *Rig) Wipe(i int) error {
	return r.Nodes[i].Do(func() error {
		return errors.Join(netlink.ConntrackTableFlush(netlink.ConntrackTable), r.driver.Cleanup(r.Nodes[i].Name))
	})
}

// Restart gives a node a new agent that knows the cluster, and has not applied it yet.
func (r *Rig) Restart(i int) {
	r.Agents[i].Stop()
	Must(r.t, r.start(i))
}

func (r *Rig) start(i int) error {
	node, log := r.Nodes[i], slog.New(slog.NewTextHandler(r.t.Output(), nil))
	a := &Agent{Resolver: NewResolver(node.Name), Woken: make(chan struct{}, 1)}
	if len(r.Nodes) == 2 {
		a.SetNode("node3", nil)
	}
	wake := func() {
		select {
		case a.Woken <- struct{}{}:
		default:
		}
	}
	err := node.Do(func() (err error) {
		if a.host, err = host.Open(wake, log); err == nil {
			a.Backend, err = r.driver.New(node.Name, wake, log)
		}
		return err
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running errgroup.Group
	running.Go(func() error { return a.host.Run(ctx) })
	running.Go(func() error { return a.Backend.Run(ctx) })
	a.Stop = sync.OnceFunc(func() {
		cancel()
		if err := running.Wait(); err != nil {
			r.t.Errorf("Run: %v", err)
		}
		a.Backend.Close()
		a.host.Close()
	})
	r.Agents[i] = a
	return nil
}

// ApplyRules is one turn of a speaker's loop.
func (a *Agent) ApplyRules() error {
	a.host.Inform(a.Resolver)
	change := a.Resolve()
	a.State.Apply(change)
	return a.Backend.Apply(change)
}

// Apply turns until the flows that are under way follow the State too.
func (a *Agent) Apply() error {
	for deadline := time.After(6 * Patience); ; {
		if err := a.ApplyRules(); err != nil || a.Backend.Settled() {
			return err
		}
		select {
		case <-a.Woken:
		case <-deadline:
			return errors.New("the back end does not settle")
		}
	}
}

// Faults are those that the speaker would report.
func (a *Agent) Faults() []v1beta1.Fault { return append(a.Resolver.Faults(), a.Backend.Faults()...) }

// FaultList gives the reason, the LoadBalancer and the ports of each fault.
func (a *Agent) FaultList() string {
	var list []string
	for _, fault := range a.Faults() {
		list = append(list, strings.TrimSpace(fmt.Sprint(fault.Reason, " ", fault.LoadBalancer, " ", fault.Ports)))
	}
	return strings.Join(list, "; ")
}

// EnterAt makes a node the one that announces.
func (r *Rig) EnterAt(i int) {
	r.Entry = r.Nodes[i]
	r.Router.IP(r.t, "route replace 203.0.113.0/24 via "+r.Entry.Addrs[0].String(), "route replace 2001:db8:f::/64 via "+r.Entry.Addrs[1].String())
	if len(r.services) > 0 {
		r.Apply()
	}
}

// Apply tells every node of these Services, and of the earlier ones as they now are.
func (r *Rig) Apply(services ...*Service) {
	r.t.Helper()
	for _, s := range services {
		r.services[s.Name()] = s
	}
	for _, s := range r.services {
		if len(r.Nodes) == 2 && strings.Contains(s.Pods, "3") {
			r.t.Fatalf("%s has a pod on node3, and the rig has two nodes", s.Name())
		}
	}
	r.onEachNode(func(i int) error {
		for _, s := range r.services {
			r.Agents[i].SetService(s.On(r.Nodes[i].Name, r.Entry.Name))
		}
		return r.Agents[i].Apply()
	})
}

// Remove deletes a Service on every node.
func (r *Rig) Remove(s *Service) {
	r.t.Helper()
	delete(r.services, s.Name())
	for _, a := range r.Agents {
		a.DeleteService(s.Name())
	}
	r.Apply()
}

// Await applies whenever a node's agent is woken, and only then, until done is true.
func (r *Rig) Await(i int, what string, done func() bool) {
	r.t.Helper()
	for deadline := time.After(2 * Patience); !done(); {
		select {
		case <-r.Agents[i].Woken:
			_ = r.Agents[i].Apply() // It wakes us again.
		case <-deadline:
			r.t.Fatalf("waited in vain for %s", what)
		}
	}
}

// Client is the nth client outside the cluster.
func (r *Rig) Client(f Family, n int) Client { return Client{r.Outside, Outsider(n).At(f, 0)} }

// Serve has the pods that are named, such as "a1 b2", answer on some ports.
func (r *Rig) Serve(pods string, ports ...uint16) {
	for _, name := range strings.Fields(pods) {
		r.Pods[name].Serve(r.t, ports...)
	}
}
