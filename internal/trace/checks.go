package trace

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Request is a probe as a user asks for it.
type Request struct {
	Client netip.Addr
	// Port is 0 for the Service's first. Protocol is empty for the one that has the port, TCP if both do.
	Port     uint16
	Protocol ports.Protocol
	// Address and Node, if set, choose among the Service's addresses and entry nodes.
	Address netip.Addr
	Node    string
}

// checks are the steps that the cluster's objects settle, before any packet is sent. They complete the Request.
type checks struct {
	Request
	result     *Result
	conditions []metav1.Condition
	// subject is nil for a Service with no plan.
	subject  *Subject
	speakers speakers
	// nodes is empty for a user who may not list them.
	nodes map[string]*cluster.Node
}

func (c *checks) run() bool {
	return c.plan() && c.announcement() && c.sourceRanges()
}

// refusal describes the first of these conditions that is false.
func (c *checks) refusal(kinds ...string) string {
	for _, kind := range kinds {
		if check := service.Current(c.conditions, kind); !check.OK && check.Reason != "" {
			return fmt.Sprintf("%s is false (%s): %s", kind, check.Reason, check.Message)
		}
	}
	return ""
}

func (c *checks) plan() bool {
	r, s, refused := c.result, c.subject, c.refusal(v1beta1.ConditionAccepted, v1beta1.ConditionAllocated)
	switch {
	case s == nil && refused != "":
		return r.fail(stepPlan, "", refused, "")
	case s == nil:
		return r.fail(stepPlan, "", "The Service has no plan: no controller has taken it.", "Check its type and class, and that the controller runs.")
	case s.Delivery == v1beta1.DeliveryNone || s.Closed:
		return r.fail(stepPlan, "", "The plan lets in no client from outside the cluster. "+refused, "Use type: LoadBalancer, with a plan that is accepted.")
	case !s.ServesFamily(c.Client):
		return r.fail(stepPlan, "", fmt.Sprintf("The Service has no address in the family of %s.", c.Client), "Trace a client of the other family, or change its ipFamilies.")
	}
	r.Forwarding = string(s.Forwarding)
	listener, ok := c.listener()
	if !ok {
		return r.fail(stepPlan, "", fmt.Sprintf("The Service has no TCP or UDP listener on %s. It serves %s.", cmp.Or(r.Port, "any port"),
			cmp.Or(printable.Abridge(printable.Strings(s.Ports().Spans()), 8, ", "), "no port")), "Trace one of those ports, or add this one to the Service.")
	}
	if refused != "" {
		refused = " This is the last good plan, since " + refused
	}
	return r.pass(stepPlan, "", "%s by %s; the listener %s is served in %s mode.%s", s.Verdict, s.Provider, listener.Span, s.Forwarding, refused)
}

func (c *checks) listener() (ports.Listener, bool) {
	probed := func(l ports.Listener) bool { return l.Protocol != ports.SCTP }
	if i := slices.IndexFunc(c.subject.Listeners, probed); c.Port == 0 && i >= 0 {
		c.Port = c.subject.Listeners[i].First
	}
	for _, protocol := range []ports.Protocol{ports.TCP, ports.UDP} {
		if l, ok := c.subject.Listener(protocol, c.Port); ok && cmp.Or(c.Protocol, protocol) == protocol {
			c.Protocol = protocol
			c.result.Port = c.portText()
			return l, true
		}
	}
	return ports.Listener{}, false
}

func (r Request) portText() string {
	switch {
	case r.Port == 0:
		return ""
	case r.Protocol == "":
		return fmt.Sprint(r.Port)
	}
	return ports.Span{Protocol: r.Protocol, Range: ports.Range{First: r.Port, Last: r.Port}}.String()
}

// chooseAddress takes the one that was asked for, or else the first of the client's family.
func (c *checks) chooseAddress(all []netip.Addr) bool {
	i := slices.IndexFunc(all, func(ip netip.Addr) bool { return ip.Is4() == c.Client.Is4() && ip == cmp.Or(c.Address, ip) })
	if i < 0 {
		return c.result.fail(stepAnnouncement, c.Node, fmt.Sprintf("The Service has no such address for a client like %s. It has %s.",
			c.Client, cmp.Or(printable.Abridge(printable.Strings(all), 8, ", "), "none that can be read")),
			"Name one of its addresses with --to. Nodes' addresses take the right to list Nodes.")
	}
	c.Address, c.result.Address = all[i], all[i].String()
	return true
}

func (c *checks) announcement() bool {
	if !c.subject.Announced() {
		return c.delivery()
	}
	if !c.chooseAddress(c.subject.IPs()) {
		return false
	}
	r, announcer, how := c.result, "", ""
	for _, role := range c.subject.Status.Nodes {
		switch preferred := announcer == "" || role.Node == c.subject.Status.Node; {
		case preferred && slices.Contains(role.Layer2, r.Address):
			announcer, how = role.Node, "in layer 2"
		case preferred && slices.Contains(role.BGP, r.Address):
			announcer, how = role.Node, "by BGP"
		}
	}
	refused := c.refusal(v1beta1.ConditionAnnounced, v1beta1.ConditionProgrammed)
	if announcer == "" {
		// A node does not report an address for which it waits on the cluster's proxy.
		if check := service.Current(c.conditions, v1beta1.ConditionDegraded); check.OK {
			refused += " " + check.Message
		}
		return r.fail(stepAnnouncement, "", fmt.Sprintf("No node announces %s. %s", c.Address, refused), "See to that condition, and check that the speakers run.")
	}
	if !c.hasServingPod() {
		return false
	}
	c.Node = cmp.Or(c.Node, announcer)
	return r.pass(stepAnnouncement, announcer, "%s announces %s %s.", announcer, c.Address, how)
}

// hasServingPod goes by no endpoints for the cluster's proxy, which may have pods of its own.
func (c *checks) hasServingPod() bool {
	return c.subject.Proxied() || slices.ContainsFunc(c.subject.Endpoints(c.Client), cluster.Endpoint.Usable) ||
		c.result.fail(stepAnnouncement, "", "No pod of the Service is ready in this IP family (NoEndpoints).", "Check the Service's selector, and the pods' readiness.")
}

// delivery stands in for the announcement where clients come to nodes' addresses, or through a cloud.
func (c *checks) delivery() bool {
	s := c.subject
	if !c.hasServingPod() {
		return false
	}
	var candidates []string
	for _, role := range s.Status.Nodes {
		candidates = append(candidates, role.Node)
	}
	if s.OnCloud() {
		candidates = append(candidates, slices.Sorted(maps.Keys(c.speakers))...)
	}
	candidates = slices.DeleteFunc(candidates, func(node string) bool {
		return !c.speakers.runsOn(node) || c.Address.IsValid() && !slices.Contains(s.AddressesOn(c.nodes[node]), c.Address)
	})
	// With the Local policy only a node that has a pod serves.
	withPods := podNodes(slices.DeleteFunc(s.Endpoints(c.Client), func(e cluster.Endpoint) bool { return !e.Usable() }))
	if i := slices.IndexFunc(candidates, func(node string) bool { return slices.Contains(withPods, node) }); len(candidates) > 0 {
		c.Node = cmp.Or(c.Node, candidates[max(i, 0)])
	}
	switch {
	case c.Node == "":
		return c.result.fail(stepAnnouncement, "", "No node with a running speaker serves the address. "+c.refusal(v1beta1.ConditionProgrammed), "Check the speakers, and the pool's nodeSelectors.")
	case !c.chooseAddress(s.AddressesOn(c.nodes[c.Node])):
		return false
	case s.OnCloud():
		return c.result.pass(stepAnnouncement, c.Node, "The cloud's balancer delivers to nodes such as %s. The probe begins behind it.", c.Node)
	}
	return c.result.pass(stepAnnouncement, c.Node, "%s serves it on its own address, %s.", c.Node, c.Address)
}

// AddressesOn lists where a node receives the Service's outside traffic. The node is nil if it is not known.
func (s *Subject) AddressesOn(node *cluster.Node) []netip.Addr {
	switch {
	case s.NodePool == nil && s.Delivery != v1beta1.DeliveryNodePorts:
		return s.IPs()
	case node == nil:
		return nil
	case s.NodePool != nil:
		return node.Addresses(s.NodePool.Type)
	}
	return node.Internal
}

func (c *checks) sourceRanges() bool {
	r, ranges := c.result, c.subject.SourceRanges
	admits := func(prefix netip.Prefix) bool { return prefix.Contains(c.Client) }
	for _, node := range c.nodes {
		if node.Has(c.Client) || slices.ContainsFunc(node.PodCIDRs, admits) {
			return r.fail(stepSourceRanges, node.Name, fmt.Sprintf("%s is inside the cluster, on %s, and so crosses no uplink.", c.Client, node.Name), "Trace a client outside the cluster.")
		}
	}
	if len(ranges) == 0 {
		return r.pass(stepSourceRanges, "", "Every client is admitted.")
	}
	if i := slices.IndexFunc(ranges, admits); i >= 0 {
		return r.pass(stepSourceRanges, "", "%s is in %s.", c.Client, ranges[i])
	}
	return r.fail(stepSourceRanges, c.Node, fmt.Sprintf("%s is outside the Service's source ranges: %s.", c.Client, printable.Abridge(printable.Strings(ranges), 8, ", ")),
		"Add its network to loadBalancerSourceRanges.")
}
