package allocator

import "github.com/lb-controller/lb-controller/pkg/ports"

var defaultNodePorts = ports.Range{First: 30000, Last: 32767}

// reservation is ports that are never handed out, and why.
type reservation struct {
	ports ports.Set
	// why completes "... is reserved".
	why, cure string
}

// nodeReservations are the ports that a node needs for itself. They are reserved
// whether or not anything listens, since a node that loses one may be out of reach.
func nodeReservations(nodePorts ports.Range) []reservation {
	span := func(protocol ports.Protocol, first, last uint16) ports.Span {
		return ports.Span{Protocol: protocol, Range: ports.Range{First: first, Last: last}}
	}
	tcp := func(port uint16) ports.Span { return span(ports.TCP, port, port) }
	udp := func(port uint16) ports.Span { return span(ports.UDP, port, port) }
	reserve := func(user string, spans ...ports.Span) reservation {
		return reservation{ports.NewSet(spans...), "on node addresses for " + user, "Choose other ports, or a pool with addresses of its own."}
	}
	return []reservation{
		reserve("ssh", tcp(22)),
		reserve("BGP", tcp(179)),
		reserve("BFD", udp(3784), udp(3785), udp(4784)),
		reserve("etcd", span(ports.TCP, 2379, 2381)),
		reserve("the API server", tcp(6443)),
		reserve("the kubelet", tcp(10248), tcp(10250), tcp(10255)),
		reserve("kube-proxy", tcp(10249), tcp(10256)),
		reserve("the control plane", tcp(10257), tcp(10259)),
		reserve("CNI tunnels", udp(4789), udp(6081), udp(8285), udp(8472), udp(51820), udp(51821), udp(51871)),
		reserve("lb-controller", span(ports.TCP, 7956, 7958), udp(7956), udp(7959)),
		reserve("NodePorts ("+nodePorts.String()+")",
			ports.Span{Protocol: ports.TCP, Range: nodePorts},
			ports.Span{Protocol: ports.UDP, Range: nodePorts},
			ports.Span{Protocol: ports.SCTP, Range: nodePorts}),
	}
}

func (p *pool) reservation() reservation {
	return reservation{p.ReservedPorts, "by pool " + p.Name, "Choose other ports or another pool, or change the pool's reservedPorts."}
}

func (r reservation) check(wanted ports.Set) *Error {
	hit := wanted.Intersect(r.ports)
	if hit.Empty() {
		return nil
	}
	asked, reserved := brief(touching(wanted, hit)), brief(hit.Spans())
	if asked == reserved {
		return refuse(PortReserved, "%s is reserved %s. %s", reserved, r.why, r.cure)
	}
	return refuse(PortReserved, "%s includes %s, which is reserved %s. %s", asked, reserved, r.why, r.cure)
}
