package trace

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

var places = map[string]string{"client": "198.51.100.7:300", "service": "192.0.2.200:80", "entry": "192.0.2.11:17", "pod": "10.244.2.2:8080", "other": "10.244.1.9:80"}

// reportsOf reads lines of: node, packet, point, source, destination, and for a drop the chain and the table.
func reportsOf(lines string) reports {
	all := reports{"node-1": {}, "node-2": {}}
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		f := append(strings.Fields(line), "", "", "")
		status := all[f[0]]
		status.Sightings = append(status.Sightings, v1beta1.Sighting{
			Packet: v1beta1.PacketKind(f[1]), Point: v1beta1.Point(f[2]), Source: places[f[3]], Destination: places[f[4]], Interface: "eth0", Chain: f[5], Table: "ip " + f[6],
		})
		all[f[0]] = status
	}
	return all
}

const (
	arrived     = "node-1 Probe Received client service\n"
	masqueraded = arrived + "node-1 Probe Routing client pod\n node-1 Probe Routed entry pod\n node-1 Probe Sent entry pod\n"
	delivered   = masqueraded + "node-2 Probe Received entry pod\n node-2 Probe Sent entry pod\n"
	steered     = arrived + "node-1 Probe Sent client service\n node-2 Probe Received client service\n"
)

func TestTheFirstStepThatFails(t *testing.T) {
	const nat, direct, proxy = v1beta1.ForwardingNAT, v1beta1.ForwardingDirect, v1beta1.ForwardingProxy
	for name, test := range map[string]struct {
		mode     v1beta1.Forwarding
		protocol ports.Protocol
		seen     string
		// step is empty for a probe that gets through.
		step, node, phrase string
	}{
		"answered":               {nat, ports.TCP, delivered + "node-2 Answer Received pod entry\n node-1 Answer Stopped service client", "", "", "reached web-0 on node-2"},
		"answered, direct":       {direct, ports.TCP, steered + "node-2 Probe Sent client pod\n node-2 Answer Stopped pod client", "", "", "with the client's address"},
		"one-way UDP":            {nat, ports.UDP, delivered, "", "", "no ICMP error"},
		"an eBPF proxy":          {proxy, ports.TCP, arrived + "node-1 Answer Stopped service client", "", "", "does not show where"},
		"never arrived":          {nat, ports.TCP, "", stepEntryNode, "node-1", "did not arrive"},
		"dropped early":          {nat, ports.TCP, arrived + "node-1 Probe Dropped client service PREROUTING raw", stepEntryNode, "node-1", "chain PREROUTING in table ip raw"},
		"the proxy has no rule":  {proxy, ports.TCP, arrived + "node-1 Probe Dropped client service unproxied lb-controller", stepEntryNode, "node-1", "kube-proxy"},
		"someone else's DNAT":    {nat, ports.TCP, arrived + "node-1 Probe Stopped client other", stepEntryNode, "node-1", "no endpoint of the Service"},
		"the entry's firewall":   {nat, ports.UDP, arrived + "node-1 Probe Dropped client pod FORWARD filter", stepSteering, "node-1", "chain FORWARD"},
		"lost between":           {nat, ports.UDP, masqueraded, stepSteering, "node-1", "did not arrive on node-2"},
		"lost between, direct":   {direct, ports.UDP, arrived + "node-1 Probe Sent client service", stepSteering, "node-1", "(node-2), and none received it"},
		"no pod where steered":   {direct, ports.UDP, steered, stepPodNode, "node-2", "before it was seen to have a pod"},
		"a policy":               {nat, ports.UDP, masqueraded + "node-2 Probe Dropped entry pod cali-tw-cali1 filter", stepPodNode, "node-2", "The source is the entry node's"},
		"a policy in eBPF":       {direct, ports.UDP, steered + "node-2 Probe Routed client pod", stepPodNode, "node-2", "NetworkPolicy in eBPF"},
		"iptables-legacy":        {direct, ports.UDP, steered + "node-2 Probe Forwarding client pod", stepPodNode, "node-2", "iptables-legacy"},
		"nothing listens":        {nat, ports.UDP, delivered + "node-2 Refusal Received pod entry", stepPod, "node-2", "nothing listens on 8080/udp"},
		"out of ICMP errors":     {nat, ports.UDP, delivered, stepPod, "node-2", "refuses the clients' datagrams"},
		"silence on TCP":         {nat, ports.TCP, delivered, stepPod, "node-2", "did not answer"},
		"the answer is dropped":  {nat, ports.TCP, delivered + "node-2 Answer Dropped pod entry out guard", stepAnswer, "node-2", "dropped the answer"},
		"the answer is lost":     {nat, ports.TCP, delivered + "node-2 Answer Sent pod entry", stepAnswer, "node-2", "lost"},
		"the answer's source":    {nat, ports.TCP, delivered + "node-2 Answer Stopped pod client", stepAnswer, "node-2", "not from the Service's address"},
		"a chain's name is text": {nat, ports.TCP, arrived + "node-1 Probe Dropped client service \x1b[2J raw", stepEntryNode, "node-1", `\x1b[2J`},
	} {
		subject := &Subject{Stored: &balancer.Stored{Plan: &balancer.Plan{Forwarding: test.mode}}, Slices: []*cluster.Slice{
			{Endpoints: []cluster.Endpoint{{IP: netip.MustParseAddr("10.244.2.2"), Node: "node-2", Pod: "web-0", Ready: true}}},
		}}
		request := Request{Client: netip.MustParseAddr("198.51.100.7"), Address: netip.MustParseAddr("192.0.2.200"), Port: 80, Protocol: test.protocol, Node: "node-1"}
		reports := reportsOf(test.seen)
		if name == "out of ICMP errors" {
			reports["node-1"] = v1beta1.TraceStatus{Sightings: reports["node-1"].Sightings, Refusing: []string{"10.244.2.2"}}
		}
		r := judge(Result{EntryNode: "node-1"}, request, subject, reports).Result
		last := r.Steps[len(r.Steps)-1]
		if r.GotThrough != (test.step == "") || last.OK != r.GotThrough || !r.GotThrough && (last.Name != test.step || last.Node != test.node || last.Cure == "") ||
			!strings.Contains(r.String(), test.phrase) {
			t.Errorf("%s: want %q on %s with %q, got\n%s", name, test.step, test.node, test.phrase, r)
		}
	}
}
