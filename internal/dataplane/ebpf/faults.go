package ebpf

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
	"golang.org/x/sys/unix"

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

// faultList has at most one fault of each reason for a Service.
type faultList map[[2]string]string

func (l faultList) add(service, reason, message string) {
	if key := [2]string{service, reason}; l[key] == "" || message < l[key] {
		l[key] = message
	}
}

// findFaults costs nothing while all is well.
func (b *Backend) findFaults() (faults []v1beta1.Fault) {
	list := faultList{}
	for ip, problem := range b.noGateway {
		b.blameAddress(list, ip, reasonNoGateway, problem, b.sendsFor)
	}
	if cause := b.whyNoPrograms(); cause != "" {
		for ip := range b.direct {
			b.blameAddress(list, ip, reasonDirectUnavailable, cause+withoutPrograms, func(name string) bool {
				return b.insistsOnDirect(name) && b.sendsFor(name)
			})
		}
		for ip := range b.routed {
			if way, _ := b.network.wayOut(ip, b.state.Addresses[ip], b.state.Cluster); !b.network.routesBy(way, ip) {
				b.blameAddress(list, ip, reasonNoGateway, cause+" Without them, answers do not leave by the pool's gateway.", b.sendsFor)
			}
		}
	}
	b.findStrandedEgress(list)
	if k := b.kernel; k != nil {
		b.findUnreachablePods(list)
		b.findFullMaps(list)
		for id, s := range k.exhausted {
			if service := k.services[id]; service != nil && s.lasting {
				list.add(service.name, reasonEgressPortsExhausted, "Outbound connections fail, because this node's share of the address's ports is used up "+
					"for one destination. Reuse connections, spread the pods over more nodes, or narrow the Service's ranges.")
			}
		}
	}
	for key, message := range list {
		faults = append(faults, v1beta1.Fault{LoadBalancer: key[0], Reason: key[1], Message: message})
	}
	slices.SortFunc(faults, func(a, b v1beta1.Fault) int {
		return cmp.Or(strings.Compare(a.LoadBalancer, b.LoadBalancer), strings.Compare(a.Reason, b.Reason))
	})
	return faults
}

// findStrandedEgress tells of this node's pods that have egress and cannot use it. Their Service may have no listener.
func (b *Backend) findStrandedEgress(list faultList) {
	for _, pod := range b.state.Pods {
		if pod.Egress == nil || b.state.Addresses[pod.Egress.Address] == nil || b.network == nil {
			continue
		}
		service, ip, cluster := pod.Egress.Service, pod.Egress.Address, b.state.Cluster
		if cause := b.whyNoPrograms(); cause != "" {
			list.add(service, reasonDirectUnavailable, cause+withoutPrograms)
		} else if b.state.Addresses[ip].Announcer != "" && nodeAddress(cluster, cluster.Node, ip) == [16]byte{} {
			list.add(service, reasonDirectUnavailable, fmt.Sprintf("Answers to %s cannot reach this node's pods, since its Node has no address in that IP family. Give the Node one.", ip))
		}
		if exit, found := b.network.mainDefault(ip); found && b.network.uplink(exit.Link) == nil {
			list.add(service, reasonNoGateway, fmt.Sprintf("The default route for %s leads over a link with no Ethernet header, such as WireGuard, "+
				"where egress is dropped. Route the pods' partners over an Ethernet link.", ip))
		} else if problem := b.noGateway[ip]; problem != "" {
			list.add(service, reasonNoGateway, problem)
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

func (b *Backend) blameAddress(list faultList, ip netip.Addr, reason, message string, harmed func(service string) bool) {
	if address := b.state.Addresses[ip]; address != nil {
		for _, name := range servicesOn(address) {
			if b.state.Services[name] != nil && harmed(name) {
				list.add(name, reason, message)
			}
		}
	}
}

// sendsFor reports whether a Service's packets leave the cluster at this node.
func (b *Backend) sendsFor(name string) bool {
	s := b.state.Services[name]
	return s.Announcing || slices.ContainsFunc(s.PodSets, func(set *dataplane.PodSet) bool { return set.Direct && len(set.LocalPods) > 0 })
}

func (b *Backend) insistsOnDirect(name string) bool {
	s := b.state.Services[name]
	return !s.FallsBack && (len(s.PodSets) == 0 || slices.ContainsFunc(s.PodSets, func(set *dataplane.PodSet) bool { return set.Direct }))
}

// whyNoPrograms gives the cause and the cure, or nothing.
func (b *Backend) whyNoPrograms() string {
	switch k := b.kernel; {
	case errors.Is(b.loadErr, unix.EADDRINUSE):
		return fmt.Sprintf("Another program has UDP port %d, which the eBPF programs need. Free it, and restart the speaker.", Port)
	case b.loadErr != nil:
		const longest = 300
		cause := b.loadErr.Error()
		return fmt.Sprintf("The eBPF programs cannot be loaded: %s. They need Linux 6.1 or later, and the capability BPF.", cause[:min(len(cause), longest)])
	case k == nil:
		return ""
	case len(b.network.uplinks) == 0:
		return "The eBPF programs need an Ethernet uplink, and this node has none."
	case len(k.unhooked) > 0:
		var causes []string
		for point, err := range k.unhooked {
			causes = append(causes, fmt.Sprintf("The eBPF programs cannot be attached to %s: %v.", b.network.linkName(point.Link), err))
		}
		return slices.Min(causes)
	}
	return ""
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
func (b *Backend) findUnreachablePods(list faultList) {
	causes := b.kernel.unreachable
	if len(causes[false])+len(causes[true]) == 0 {
		return
	}
	for _, s := range b.kernel.services {
		if !s.state.Announcing || s.state.FallsBack {
			continue
		}
		for _, set := range s.sets {
			for _, e := range set.here.Endpoints {
				if cause := causes[set.all.IPv6][e.Node]; cause != "" && e.Chosen {
					list.add(s.name, reasonDirectUnavailable, fmt.Sprintf("The pods on %s are served as in nat mode, because %s.", e.Node, cause))
				}
			}
		}
	}
}

func (b *Backend) findFullMaps(list faultList) {
	k, all := b.kernel, func(string) bool { return true }
	message := func(what string) string {
		return fmt.Sprintf("This node's eBPF maps have no room for the Service's %s, so some of its traffic is not served in direct mode. Move some Services to nat or proxy.", what)
	}
	for name := range k.pods.unplaced {
		list.add(name, reasonDirectMapFull, message("pods"))
	}
	for name := range k.podSets.unplaced {
		list.add(name, reasonDirectMapFull, message("pods"))
	}
	for name := range k.sources.unplaced {
		list.add(name, reasonDirectMapFull, message("source ranges"))
	}
	addresses, tables := map[netip.Addr]bool{}, map[uint64]bool{}
	for _, ip := range slices.AppendSeq(slices.Collect(k.addresses.unplaced), k.listeners.unplaced) {
		addresses[ip] = true
	}
	for pod := range k.identities.unplaced {
		for r := range b.state.Pods[pod].Identities.Each {
			addresses[r.Address] = true
		}
	}
	for ip := range addresses {
		b.blameAddress(list, ip, reasonDirectMapFull, message("ports"), all)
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
				list.add(s.name, reasonDirectMapFull, message("pods"))
			}
		}
	}
}
