package ebpf

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

const (
	reasonDirectUnavailable    = "DirectUnavailable"
	reasonDirectMapFull        = "DirectMapFull"
	reasonNoGateway            = "NoGateway"
	reasonEgressPortsExhausted = "EgressPortsExhausted"
)

const withoutPrograms = " Here the Service works as in nat mode, and has no egress."

// diagnosis finds the Services that are harmed by what the node lacks.
type diagnosis struct {
	*surroundings
	state *dataplane.State
	// kernel may be nil. noPrograms is why the programs do not run, or empty.
	kernel     *kernel
	noPrograms string
	// found has at most one fault of each reason for a Service.
	found map[[2]string]string
}

func (d *diagnosis) add(service, reason, message string) {
	if key := [2]string{service, reason}; d.found[key] == "" || message < d.found[key] {
		d.found[key] = message
	}
}

// faults costs nothing while all is well. The direct addresses are those with listeners for the programs.
func (d *diagnosis) faults(direct map[netip.Addr]bool) (faults []v1beta1.Fault) {
	d.found = map[[2]string]string{}
	for ip, problem := range d.noGateway {
		d.blameAddress(ip, reasonNoGateway, problem, d.sendsFor)
	}
	if cause := d.noPrograms; cause != "" {
		for ip := range direct {
			d.blameAddress(ip, reasonDirectUnavailable, cause+withoutPrograms, func(name string) bool {
				return d.insistsOnDirect(name) && d.sendsFor(name)
			})
		}
		for ip := range d.routed {
			if way, _ := d.network.wayOut(ip, d.state.Addresses[ip], d.state.Cluster); !d.network.routesBy(way, ip) {
				d.blameAddress(ip, reasonNoGateway, cause+" Without them, answers do not leave by the pool's gateway.", d.sendsFor)
			}
		}
	}
	d.findStrandedEgress()
	if k := d.kernel; k != nil {
		d.findUnreachablePods()
		d.findFullMaps()
		for id, s := range k.exhausted {
			if service := k.services[id]; service != nil && s.lasting {
				d.add(service.name, reasonEgressPortsExhausted, "Outbound connections fail, because this node's share of the address's ports is used up "+
					"for one destination. Reuse connections, spread the pods over more nodes, or narrow the Service's ranges.")
			}
		}
	}
	for key, message := range d.found {
		faults = append(faults, v1beta1.Fault{LoadBalancer: key[0], Reason: key[1], Message: message})
	}
	slices.SortFunc(faults, func(a, b v1beta1.Fault) int {
		return cmp.Or(strings.Compare(a.LoadBalancer, b.LoadBalancer), strings.Compare(a.Reason, b.Reason))
	})
	return faults
}

// findStrandedEgress tells of this node's pods that have egress and cannot use it. Their Service may have no listener.
func (d *diagnosis) findStrandedEgress() {
	for _, pod := range d.state.Pods {
		if pod.Egress == nil || d.state.Addresses[pod.Egress.Address] == nil || d.network == nil {
			continue
		}
		service, ip, cluster := pod.Egress.Service, pod.Egress.Address, d.state.Cluster
		if cause := d.noPrograms; cause != "" {
			d.add(service, reasonDirectUnavailable, cause+withoutPrograms)
		} else if d.state.Addresses[ip].Announcer != "" && nodeAddress(cluster, cluster.Node, ip) == [16]byte{} {
			d.add(service, reasonDirectUnavailable, fmt.Sprintf("Answers to %s cannot reach this node's pods, since its Node has no address in that IP family. Give the Node one.", ip))
		}
		if exit, found := d.network.mainDefault(ip); found && d.network.uplink(exit.Link) == nil {
			d.add(service, reasonNoGateway, fmt.Sprintf("The default route for %s leads over a link with no Ethernet header, such as WireGuard, "+
				"where egress is dropped. Route the pods' partners over an Ethernet link.", ip))
		} else if problem := d.noGateway[ip]; problem != "" {
			d.add(service, reasonNoGateway, problem)
		}
	}
}

// routesBy reports whether the node's preferred default route is this way anyhow.
func (n *network) routesBy(way programs.Address, ip netip.Addr) bool {
	for _, d := range n.defaults {
		if d.IPv6 == ip.Is6() {
			return d.Main && d.Link == int(way.Link) && d.Gateway == programs.Addr(way.Gateway) && !n.sharesDefault(d)
		}
	}
	return false
}

func (d *diagnosis) blameAddress(ip netip.Addr, reason, message string, harmed func(service string) bool) {
	if address := d.state.Addresses[ip]; address != nil {
		for _, name := range servicesOn(address) {
			if d.state.Services[name] != nil && harmed(name) {
				d.add(name, reason, message)
			}
		}
	}
}

// sendsFor reports whether a Service's packets leave the cluster at this node.
func (d *diagnosis) sendsFor(name string) bool {
	s := d.state.Services[name]
	return s.Announcing || slices.ContainsFunc(s.PodSets, func(set *dataplane.PodSet) bool { return set.Direct && len(set.LocalPods) > 0 })
}

func (d *diagnosis) insistsOnDirect(name string) bool {
	s := d.state.Services[name]
	return !s.FallsBack && (len(s.PodSets) == 0 || slices.ContainsFunc(s.PodSets, func(set *dataplane.PodSet) bool { return set.Direct }))
}

// unreachable says, by family and node, why the programs cannot steer to it.
type unreachable map[bool]map[string]string

func (n *network) unreachable(cluster *dataplane.Cluster, absent map[string]absence) unreachable {
	causes := unreachable{false: {}, true: {}}
	for _, family := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		// Pods can have a family that their Nodes do not list.
		if !slices.ContainsFunc(cluster.Inside.Ranges(), func(r netipx.IPRange) bool { return r.From().Is6() == family.Is6() && r.From().IsGlobalUnicast() }) {
			continue
		}
		for node := range cluster.Nodes {
			switch addr := programs.Addr(nodeAddress(cluster, node, family)); {
			case node == cluster.Node:
			case absent[node] != present:
				causes[family.Is6()][node] = fmt.Sprintf("its speaker runs no eBPF programs, or cannot be heard. Look at that speaker, and open UDP port %d between the nodes", Port)
			case !addr.IsValid():
				causes[family.Is6()][node] = "it has no address in their IP family. Give the Node one"
			case !n.reaches(addr):
				causes[family.Is6()][node] = fmt.Sprintf("no Ethernet link leads to %s. Give the Node an address on one", addr)
			}
		}
	}
	return causes
}

// findUnreachablePods tells of pods that this node must hand to nftables, where that breaks a promise.
func (d *diagnosis) findUnreachablePods() {
	causes := d.kernel.unreachable
	if len(causes[false])+len(causes[true]) == 0 {
		return
	}
	for _, s := range d.kernel.services {
		if !s.state.Announcing || s.state.FallsBack {
			continue
		}
		for _, set := range s.sets {
			for _, e := range set.here.Endpoints {
				if cause := causes[set.all.IPv6][e.Node]; cause != "" && e.Chosen {
					d.add(s.name, reasonDirectUnavailable, fmt.Sprintf("The pods on %s are served as in nat mode, because %s.", e.Node, cause))
				}
			}
		}
	}
}

func (d *diagnosis) findFullMaps() {
	k, all := d.kernel, func(string) bool { return true }
	message := func(what string) string {
		return fmt.Sprintf("This node's eBPF maps have no room for the Service's %s, so some of its traffic is not served in direct mode. Move some Services to nat or proxy.", what)
	}
	for name := range k.pods.unplaced {
		d.add(name, reasonDirectMapFull, message("pods"))
	}
	for name := range k.podSets.unplaced {
		d.add(name, reasonDirectMapFull, message("pods"))
	}
	for name := range k.sources.unplaced {
		d.add(name, reasonDirectMapFull, message("source ranges"))
	}
	addresses, tables := map[netip.Addr]bool{}, map[uint64]bool{}
	for _, ip := range slices.AppendSeq(slices.Collect(k.addresses.unplaced), k.listeners.unplaced) {
		addresses[ip] = true
	}
	for pod := range k.identities.unplaced {
		for r := range d.state.Pods[pod].Identities.Each {
			addresses[r.Address] = true
		}
	}
	for ip := range addresses {
		d.blameAddress(ip, reasonDirectMapFull, message("ports"), all)
	}
	for id := range k.chunks.unplaced {
		tables[id] = true
	}
	if len(tables) == 0 {
		return
	}
	for _, s := range k.services {
		for _, set := range s.sets {
			if tables[set.outside.reference().Id] || tables[set.local.reference().Id] {
				d.add(s.name, reasonDirectMapFull, message("pods"))
			}
		}
	}
}
