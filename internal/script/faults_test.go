package script

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
)

// This file has the commands that start, stop and break things.

// program is something that can be started and stopped. running is nil while it does not run.
type program interface {
	start()
	stop()
	kill()
	running() *process
}

// outage is a program that is only there or not.
type outage func(down bool)

func (o outage) start()            { o(false) }
func (o outage) stop()             { o(true) }
func (o outage) kill()             { o(true) }
func (o outage) running() *process { return nil }

func (c *cluster) programs(name string) (found []program) {
	switch name {
	case "apiserver":
		return []program{outage(func(down bool) { c.api.down = down })}
	case "cloud":
		return []program{outage(func(down bool) { c.cloud.down = down })}
	case "router":
		return []program{outage(func(down bool) {
			if c.router.down = down; down {
				clear(c.router.tables)
			}
		})}
	}
	for i, r := range c.replicas {
		if name == r.name || name == "all" && i == 0 || name == "controllers" || name == "leader" && r.process != nil && r.process == c.leader.holder {
			found = append(found, r)
		}
	}
	for _, n := range c.nodes {
		if name == n.name || name == "speakers" || name == "all" {
			found = append(found, n)
		}
	}
	return found
}

func eachProgram(do func(program)) func(*script, []string) error {
	return func(s *script, names []string) error {
		for _, name := range names {
			found := s.programs(name)
			if len(found) == 0 {
				return fmt.Errorf("nothing is named %q", name)
			}
			for _, p := range found {
				do(p)
			}
		}
		return nil
	}
}

func freeze(p program) {
	if running := p.running(); running != nil {
		running.frozen = true
	}
}

func thaw(p program) {
	if running := p.running(); running != nil {
		running.thaw()
	}
}

func eachNode(do func(*node)) func(*script, []string) error {
	return func(s *script, names []string) error {
		for _, name := range names {
			n := s.node(name)
			if n == nil {
				return fmt.Errorf("no node is named %q", name)
			}
			do(n)
		}
		return nil
	}
}

func crash(n *node) {
	n.setUnplugged(true)
	n.kill()
	n.kernel, n.connections = dataplane.State{}, nil
}

func boot(n *node) {
	n.setUnplugged(false)
	n.start()
}

func (s *script) partition(names []string) error {
	side := 1 + slices.MaxFunc(s.nodes, func(a, b *node) int { return a.side - b.side }).side
	return eachNode(func(n *node) { n.side = side })(s, names)
}

// heal ends every fault of the network, the API server's answers and the kernels.
func (s *script) heal([]string) error {
	s.flaky, s.losesReceipts = false, false
	clear(s.lag)
	clear(s.api.refused)
	for _, n := range s.nodes {
		n.side, n.gossipBlocked, n.refuses = 0, false, ""
		n.changed()
	}
	return nil
}

// changed tells the speaker to look at its node again.
func (n *node) changed() {
	if n.speaker != nil {
		n.speaker.wake()
	}
}

func (s *script) refuseWrites(resources []string) error {
	for _, resource := range resources {
		if kinds[strings.TrimSuffix(resource, "/status")].blank == nil {
			return fmt.Errorf("the API server has no kind %q", resource)
		}
		s.api.refused[resource] = true
	}
	return nil
}

func (s *script) refuseRules(args []string) error {
	return eachNode(func(n *node) {
		if n.refuses = "all"; len(args) > 1 {
			n.refuses = balancer.NameOf(parseKey("Service", args[1]))
		}
	})(s, args[:1])
}

func (s *script) delayWatch(args []string) (err error) {
	s.lag[args[0]+" "+args[1]], err = time.ParseDuration(args[2])
	return err
}

func (s *script) host(args []string) error {
	ip, err := netip.ParseAddr(args[0])
	if s.lan.changes++; args[1] == "gone" {
		delete(s.lan.hosts, ip)
	} else {
		s.lan.hosts[ip] = args[1]
	}
	return err
}

func (s *script) listen(args []string) error {
	var sockets []forwarding.HostPort
	for _, text := range args[1:] {
		protocol, port, err := parsePort(text)
		if err != nil {
			return err
		}
		sockets = append(sockets, forwarding.HostPort{Protocol: protocol, Port: port})
	}
	return eachNode(func(n *node) {
		n.sockets = sockets
		n.changed()
	})(s, args[:1])
}
