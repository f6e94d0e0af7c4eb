package script

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/printable"
)

// tables are what "show" prints: the headings, and a function that gives the rows.
var tables = map[string]struct {
	headings string
	rows     func(s *script, args []string) ([][]string, error)
}{
	"services":      {"SERVICE ADDRESSES READY REASON DEGRADED", (*script).serviceRows},
	"conditions":    {"TYPE STATUS REASON MESSAGE", (*script).conditionRows},
	"loadbalancers": {"LOADBALANCER ADDRESSES PORTS DELIVERY FORWARDING NODE", (*script).balancerRows},
	"pools":         {"POOL IPV4-USED IPV4-FREE IPV6-USED IPV6-FREE", (*script).poolRows},
	"speakers":      {"NODE LAYER2 SESSIONS UNREACHABLE FAULTS", (*script).speakerRows},
	"state":         {"ADDRESS PORTS SERVICE MODE PODS", (*script).stateRows},
	"layer2":        {"ADDRESS NODE", (*script).layer2Rows},
	"routes":        {"PREFIX NODE USE COMMUNITIES", (*script).routeRows},
	"cloud":         {"SERVICE ADDRESSES LISTENERS OPEN HEALTHY", (*script).cloudRows},
	"writes":        {"WHO VERB KIND NAME", func(s *script, _ []string) ([][]string, error) { return take(&s.writes), nil }},
	"events":        {"OBJECT TYPE REASON MESSAGE", (*script).eventRows},
}

func take[T any](rows *[]T) []T {
	taken := *rows
	*rows = nil
	return taken
}

// show prints nothing at all for a table with no rows.
func (s *script) show(args []string) error {
	if args[0] == "log" {
		_, err := s.log.WriteTo(s.out)
		return err
	}
	table, known := tables[args[0]]
	if !known {
		return fmt.Errorf("no table is named %q", args[0])
	}
	rows, err := table.rows(s, args[1:])
	if err != nil || len(rows) == 0 {
		return err
	}
	w := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', 0)
	for _, row := range slices.Insert(rows, 0, strings.Fields(table.headings)) {
		for i := range row {
			row[i] = cmp.Or(row[i], "-")
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	return w.Flush()
}

func commas[T fmt.Stringer](items []T) string { return strings.Join(printable.Strings(items), ",") }

func (s *script) serviceRows([]string) (rows [][]string, err error) {
	for _, service := range list[*corev1.Service](s.api) {
		row := []string{short(keyOf(service)), strings.Join(addressesOf(service), ","), "", "", ""}
		if ready := meta.FindStatusCondition(service.Status.Conditions, v1beta1.ConditionReady); ready != nil {
			row[2], row[3] = string(ready.Status), ready.Reason
		}
		if meta.IsStatusConditionTrue(service.Status.Conditions, v1beta1.ConditionDegraded) {
			row[4] = meta.FindStatusCondition(service.Status.Conditions, v1beta1.ConditionDegraded).Reason
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (s *script) conditionRows(args []string) (rows [][]string, err error) {
	o, err := s.subject(strings.Join(args, ""))
	if err != nil {
		return nil, err
	}
	for _, c := range conditionsOf(o) {
		rows = append(rows, []string{c.Type, string(c.Status), c.Reason, c.Message})
	}
	return rows, nil
}

func (s *script) balancerRows([]string) (rows [][]string, err error) {
	for _, lb := range list[*v1beta1.LoadBalancer](s.api) {
		rows = append(rows, []string{lb.Name, lb.Spec.Summary.Addresses, lb.Spec.Summary.Ports, string(lb.Spec.Delivery), string(lb.Spec.Forwarding), lb.Status.Node})
	}
	return rows, nil
}

func (s *script) poolRows([]string) (rows [][]string, err error) {
	for _, o := range s.api.list(config.KindPool) {
		var pool v1beta1.IPAddressPool
		if err := json.Unmarshal(encode(o), &pool); err != nil {
			return nil, err
		}
		status := pool.Status
		rows = append(rows, strings.Fields(fmt.Sprintln(pool.Name, status.AssignedIPv4, status.AvailableIPv4, status.AssignedIPv6, status.AvailableIPv6)))
	}
	return rows, nil
}

func (s *script) speakerRows([]string) (rows [][]string, err error) {
	for _, speaker := range list[*v1beta1.Speaker](s.api) {
		status := speaker.Status
		var faults []string
		for _, fault := range status.Faults {
			faults = append(faults, strings.TrimSpace(fault.Reason+" "+fault.LoadBalancer))
		}
		rows = append(rows, []string{
			speaker.Name, fmt.Sprint(status.Layer2Addresses), fmt.Sprint(status.EstablishedSessions), strings.Join(status.Unreachable, ","), strings.Join(faults, ","),
		})
	}
	return rows, nil
}

func (s *script) stateRows(args []string) (rows [][]string, err error) {
	n := s.node(strings.Join(args, ""))
	if n == nil {
		return nil, fmt.Errorf("no node is named %q", args)
	}
	for _, ip := range sortedAddrs(n.kernel.Addresses) {
		for route := range n.kernel.Addresses[ip].Routes.Each {
			mode := v1beta1.ForwardingNAT
			if route.Pods == nil {
				mode = v1beta1.ForwardingProxy
			} else if route.Direct {
				mode = v1beta1.ForwardingDirect
			}
			rows = append(rows, []string{ip.String(), fmt.Sprint(route.Span), short(balancer.ServiceOf(route.Service)), string(mode), s.formatPods(route)})
		}
	}
	return rows, nil
}

// formatPods puts those that get no new clients in brackets.
func (s *script) formatPods(route *dataplane.Route) string {
	if route.Pods == nil {
		return ""
	}
	var names []string
	for _, e := range route.Pods.Endpoints {
		name := e.IP.String()
		if pod := s.podAt(e.IP); pod != nil {
			name = pod.Name
		}
		if port := route.Pods.Port(route.Listener, e.IP, route.First); port != route.First {
			name += fmt.Sprint(":", port)
		}
		if !e.Chosen {
			name = "(" + name + ")"
		}
		names = append(names, name)
	}
	return strings.Join(names, ",")
}

func (s *script) layer2Rows([]string) (rows [][]string, err error) {
	for _, ip := range s.claimed() {
		for _, a := range s.answersFor(ip) {
			rows = append(rows, []string{ip.String(), a.String()})
		}
	}
	return rows, nil
}

func (s *script) routeRows([]string) (rows [][]string, err error) {
	all := s.routes()
	for _, prefix := range slices.SortedFunc(maps.Keys(all), netip.Prefix.Compare) {
		for _, p := range all[prefix] {
			use := "standby"
			if worse(p, all[prefix][0]) == 0 {
				use = "best"
			}
			var communities []string
			for _, community := range p.Communities {
				communities = append(communities, fmt.Sprint(community>>16, ":", community&0xffff))
			}
			rows = append(rows, []string{prefix.String(), p.node.name, use, strings.Join(communities, ",")})
		}
	}
	return rows, nil
}

func (s *script) cloudRows([]string) (rows [][]string, err error) {
	for _, k := range slices.SortedFunc(maps.Keys(s.cloud.frontEnds), byKey) {
		f := s.cloud.frontEnds[k]
		rows = append(rows, []string{short(k), commas(f.addresses), commas(balancer.PortsOf(f.Request.Listeners).Spans()), fmt.Sprint(!f.Closed), commas(s.cloud.healthy(f))})
	}
	return rows, nil
}

func (s *script) eventRows([]string) ([][]string, error) {
	rows := take(&s.events)
	for _, e := range list[*corev1.Event](s.api) {
		rows = append(rows, []string{e.InvolvedObject.Kind + " " + e.InvolvedObject.Name, e.Type, e.Reason, e.Message})
	}
	return rows, nil
}
