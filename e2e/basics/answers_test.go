package basics

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestRangeAndBothProtocolsAnswer(t *testing.T) {
	for _, options := range []lab.Options{{Proxy: lab.NFTables, Router: lab.BIRD}, {Proxy: lab.IPTables, Router: lab.FRR}} {
		t.Run(fmt.Sprint(options.Proxy, "+", options.Router), func(t *testing.T) {
			l := lab.Start(t, options)
			l.Apply(lab.Layer2 + "---" + lab.BGP)
			for service, c := range map[string]struct {
				pool   string
				client lab.Client
			}{"near": {"lan", l.LAN}, "far": {"routed", l.Outside}} {
				pod := l.AddPod(service+"-0", l.Nodes[1])
				l.Apply(sip(service, c.pool, rtp))
				for _, address := range waitDualStack(t, l, service) {
					if c.pool == "routed" {
						l.Router.WaitNextHops(address, 1)
					} else {
						l.WaitAnswerer(address)
					}
					wantUnchanged(t, c.client, lab.TCP, address, pod.Name, 5060)
					wantUnchanged(t, c.client, lab.UDP, address, pod.Name, 5060, 16384, 16385, 20000, 29999, 30000, 31234, 32766, 32767)
					c.client.NoAnswer(lab.UDP, address, 5061, 16383, 32768)
					c.client.NoAnswer(lab.TCP, address, 16384, 20000, 32767)
					if got := c.client.From(9).WaitAnswer(lab.UDP, address, 20000).Source.Addr(); got != c.client.From(9).AddrFor(address) {
						t.Errorf("the only pod saw the client as %s", got)
					}
				}
			}
		})
	}
}

func TestTwoPortsWithOneTargetPort(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	l.Apply(lab.Layer2)
	l.AddPod("web", l.Nodes[2])
	for _, forwarding := range []string{"nat", "proxy"} {
		l.Applyf(`
apiVersion: v1
kind: Service
metadata: {name: %s, annotations: {lb-controller.dev/forwarding: %[1]s}}
spec:
  type: LoadBalancer
  ipFamilyPolicy: RequireDualStack
  selector: {app: web}
  ports: [{name: a, port: 80, targetPort: 8080}, {name: b, port: 81, targetPort: 8080}]`, forwarding)
		for _, address := range waitDualStack(t, l, forwarding) {
			l.LAN.WaitAnswer(lab.TCP, address, 80) // kube-proxy tells nobody when it is done.
			// Both flows are open at once, since the pod must be able to tell them apart.
			flows := []*lab.Flow{l.LAN.Dial(lab.TCP, address, 80), l.LAN.Dial(lab.TCP, address, 81)}
			for _, flow := range flows {
				if got, err := flow.Ask(); err != nil || got.Port != 8080 {
					t.Errorf("%s, %s: %+v, %v; want port 8080", forwarding, flow.RemoteAddr(), got, err)
				}
			}
		}
	}
}

func TestRangeCostsTheSameAtAnyWidth(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	l.Apply(lab.Layer2)
	l.AddPod("sip-0", l.Nodes[0])
	l.Apply(sip("sip", "lan", "10000-10009/udp"))
	addresses := waitDualStack(t, l, "sip")

	narrow := waitSizes(t, l, "10000-10009")
	l.LAN.NoAnswer(lab.UDP, addresses[0], 10010, 59999)
	l.Annotate("sip", "lb-controller.dev/ports", "10000-59999/udp")
	wide := waitSizes(t, l, "10000-59999")
	for _, address := range addresses {
		wantUnchanged(t, l.LAN, lab.UDP, address, "sip-0", 10000, 10010, 59999)
	}
	for i, node := range l.Nodes {
		if narrow[i] != wide[i] || wide[i].rules == 0 || wide[i].elements == 0 {
			t.Errorf("%s holds %+v for 10 ports and %+v for 50,000", node, narrow[i], wide[i])
		}
	}
	if ports := l.Service("sip").Spec.Ports; len(ports) != 2 {
		t.Errorf("the Service has ports, and so NodePorts, beyond its own two: %+v", ports)
	}
	// Nothing stops another Service from taking a NodePort inside the range.
	l.Apply(`{apiVersion: v1, kind: Service, metadata: {name: other},
		spec: {type: NodePort, ports: [{port: 53, protocol: UDP, nodePort: 30001}]}}`)
	l.LAN.NoAnswer(lab.UDP, l.Nodes[0].V4, 10000, 59999)
}

// size is how much of our tables a kernel holds. Elements of sets that packets fill are left out.
type size struct{ chains, rules, elements int }

// waitSizes waits until `nft list ruleset` shows the range, with the pod's addresses, on every node.
func waitSizes(t *testing.T, l *lab.Lab, ports string) (sizes []size) {
	t.Helper()
	pod := l.Pod("sip-0")
	for _, node := range l.Nodes {
		l.Eventually(func() error {
			ours := ourTables(node)
			for _, want := range []string{ports, pod.V4.String(), pod.V6.String()} {
				if !strings.Contains(ours, want) {
					return fmt.Errorf("%s has no %s in:\n%s", node, want, ours)
				}
			}
			return nil
		})
		sizes = append(sizes, sizeOf(t, node))
	}
	return sizes
}

func sizeOf(t *testing.T, node *lab.Node) (s size) {
	t.Helper()
	var ruleset struct {
		Nftables []map[string]struct {
			Table, Name string
			Elem        []json.RawMessage
			Flags       json.RawMessage
		}
	}
	out, err := node.Command("nft", "--json", "list", "ruleset").Output()
	if err == nil {
		err = json.Unmarshal(out, &ruleset)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, item := range ruleset.Nftables {
		for kind, object := range item {
			switch {
			case object.Table != "lb-controller":
			case kind == "chain":
				s.chains++
			case kind == "rule":
				s.rules++
			case !strings.Contains(string(object.Flags), "timeout") && !strings.HasPrefix(object.Name, "count-"):
				s.elements += len(object.Elem)
			}
		}
	}
	return s
}

// counterRow only counts. The speaker removes it once it has been idle for a while.
var counterRow = regexp.MustCompile(`\S+( \. \S+)+ counter packets \d+`)

// ourTables is our part of `nft list ruleset`, without the counters.
func ourTables(node *lab.Node) string {
	var ours strings.Builder
	for table := range strings.SplitSeq("\n"+node.Ruleset(), "\ntable ") {
		if header, _, _ := strings.Cut(table, "\n"); strings.Contains(header, " lb-controller ") {
			ours.WriteString(table)
		}
	}
	return counterRow.ReplaceAllString(ours.String(), "")
}

// waitForgotten waits until no node has a rule for an address, answers for it or announces it.
func waitForgotten(l *lab.Lab, address netip.Addr) {
	l.Router.WaitNextHops(address, 0)
	l.Eventually(func() error {
		for _, node := range l.Nodes {
			if strings.Contains(strings.ReplaceAll(ourTables(node), ",", " "), " "+address.String()+" ") {
				return fmt.Errorf("%s still has rules for %s", node, address)
			}
		}
		if nodes := l.Answerers(address); len(nodes) > 0 {
			return fmt.Errorf("%v still answer for %s", nodes, address)
		}
		return nil
	})
}
