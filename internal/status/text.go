package status

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/printable"
)

// page is text made of blocks, with a blank line between them.
type page []string

func (p *page) table(rows ...[]string) {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(printable.Line(cell), "-")
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // A strings.Builder takes everything.
	*p = append(*p, text.String())
}

// section is a table that is left out when it has only its heading.
func (p *page) section(rows [][]string) {
	if len(rows) > 1 {
		p.table(rows...)
	}
}

func (p *page) list(heading string, items ...string) {
	lines := []string{heading + ":"}
	for _, item := range items {
		lines = append(lines, printable.Line(item))
	}
	if len(items) > 0 {
		*p = append(*p, strings.Join(lines, "\n  ")+"\n")
	}
}

func (p page) String() string { return strings.Join(p, "\n") }

// few keeps a table's column narrow.
func few(words []string) string {
	const most = 3
	if len(words) > most {
		return fmt.Sprintf("%s,+%d more", strings.Join(words[:most], ","), len(words)-most)
	}
	return strings.Join(words, ",")
}

func use(assigned, available int64) string {
	switch {
	case available == math.MaxInt64:
		return fmt.Sprintf("%d of plenty", assigned)
	case assigned+available == 0:
		return ""
	}
	return fmt.Sprintf("%d of %d", assigned, assigned+available)
}

// String is the overview as tables.
func (o Overview) String() string {
	pools := [][]string{{"POOL", "ADDRESSES", "IPV4", "IPV6", "SERVICES"}}
	for _, p := range o.Pools {
		name, addresses := p.Name, few(p.Addresses)
		if p.MetalLB {
			name += " (MetalLB's)"
		}
		if p.NodeAddresses != "" {
			addresses = "each node's " + p.NodeAddresses
		}
		pools = append(pools, []string{name, addresses, use(p.AssignedIPv4, p.AvailableIPv4), use(p.AssignedIPv6, p.AvailableIPv6), strconv.Itoa(p.Services)})
	}

	problems := append([]string{}, o.Problems...)
	services := [][]string{{"SERVICE", "ADDRESS", "PORTS", "VERDICT", "NODE", "STATE"}}
	for _, s := range o.Services {
		name := s.Namespace + "/" + s.Name
		services = append(services, []string{name, few(s.Addresses), few(s.Ports), s.Verdict, s.Node, s.state()})
		if message := cmp.Or(s.Problem, s.warning()); message != "" {
			problems = append(problems, "Service "+name+": "+message)
		}
	}

	nodes := [][]string{{"NODE", "SPEAKER", "LAYER 2", "BGP SESSIONS"}}
	for _, n := range o.Nodes {
		if n.Stale {
			nodes = append(nodes, []string{n.Name, "Stopped", "", ""})
			problems = append(problems, "Node "+n.Name+": its speaker has stopped reporting. Check the speaker's pod there.")
			continue
		}
		var sessions []string
		for _, s := range n.Sessions {
			text := s.Peer + " " + s.State
			if s.BFD != "" {
				text += " (BFD " + s.BFD + ")"
			}
			sessions = append(sessions, text)
			if s.State != v1beta1.SessionEstablished && s.LastError != "" {
				problems = append(problems, fmt.Sprintf("Node %s: session %s: %s", n.Name, s.Peer, s.LastError))
			}
		}
		nodes = append(nodes, []string{n.Name, "Running", strconv.Itoa(int(n.Layer2Addresses)), strings.Join(sessions, ", ")})
		for _, fault := range n.Faults {
			// A fault of one plan is in that Service's conditions.
			if fault.LoadBalancer == "" {
				problems = append(problems, "Node "+n.Name+": "+fault.Message)
			}
		}
	}

	var p page
	p.section(pools)
	if p.section(services); len(o.Services) == 0 {
		p = append(p, "No Service asks for a load balancer.\n")
	}
	p.section(nodes)
	p.list("Problems", problems...)
	p.list("Notes", o.Notes...)
	return p.String()
}

func (s Service) warning() string {
	for _, c := range s.Conditions {
		if c.Type == v1beta1.ConditionDegraded {
			return c.Message
		}
	}
	return ""
}

func (s Service) state() string {
	switch {
	case !s.Ready:
		return cmp.Or(s.Reason, "Unseen")
	case s.warning() != "":
		return "Degraded"
	}
	return "Ready"
}

// Update is what --watch prints each time: the state, and the traffic.
func (s Service) Update(now time.Time) string {
	p := page{"", fmt.Sprintf("--- %s  %s\n", now.Format(time.TimeOnly), printable.Line(s.state()))}
	s.Traffic.addTo(&p)
	p.list("Notes", s.Notes...)
	if s.Problem != "" {
		p.list("Problem", s.Problem)
	}
	return p.String()
}

// String is the Service's facts, conditions and pods, and then what is wrong.
func (s Service) String() string {
	var p page
	p.table(
		[]string{"Service:", s.Namespace + "/" + s.Name},
		[]string{"State:", s.state()},
		[]string{"Address:", strings.Join(s.Addresses, ", ")},
		[]string{"Pool:", strings.Join(s.Pools, ", ")},
		[]string{"Ports:", strings.Join(s.Ports, ", ")},
		[]string{"Forwarding:", s.Forwarding},
		[]string{"Node:", s.Node},
	)
	conditions := [][]string{{"CONDITION", "STATUS", "REASON", "MESSAGE"}}
	for _, c := range s.Conditions {
		conditions = append(conditions, []string{c.Type, c.Status, c.Reason, c.Message})
	}
	p.section(conditions)
	pods := [][]string{{"POD", "ADDRESS", "NODE", "STATE", "OWN PORTS"}}
	for _, pod := range s.Pods {
		pods = append(pods, []string{pod.Name, strings.Join(pod.Addresses, ","), pod.Node, pod.State, few(pod.Ports)})
	}
	p.section(pods)
	s.Traffic.addTo(&p)
	p.list("Notes", s.Notes...)
	if s.Problem != "" {
		p.list("Problem", s.Problem)
	}
	return p.String()
}
