package capabilities

import (
	"fmt"
	"slices"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// checkEgress refuses egress where no provider could give it.
func checkEgress(r *Request) *refusal {
	const egress = prefix + "egress"
	switch {
	case !r.Egress:
	case r.ClusterIPOnly:
		return invalid(egress+" needs an outside address, which only a Service of type LoadBalancer has",
			`Set that type. With egress: "only" it opens no port`)
	case r.NodeAddresses:
		return &refusal{ReasonFeatureNotSupported, func() (string, string) {
			return egress + " cannot use node addresses, whose other ports are the nodes' own", "Use a pool with addresses of its own"
		}}
	case r.Forwarding != Direct:
		return invalid(fmt.Sprintf("%s needs direct forwarding, but the Service asks for %s", egress, r.Forwarding), "Drop "+prefix+"forwarding")
	case r.HostNetwork != "":
		return invalid(fmt.Sprintf("%s cannot tell the packets of %s from its node's, because it uses hostNetwork", egress, r.HostNetwork), "Drop hostNetwork from the pod")
	case shapeOf(r.Listeners).set.LeftForEgress().Len() == 0:
		return invalid(egress+" sends from ports that no listener has on TCP or UDP, and the Service listens on all those from 1024 up",
			"List only the ports that clients connect to: egress needs none for the answers")
	}
	return nil
}

// checkAddressPerPod refuses what contradicts an address for each pod.
func checkAddressPerPod(r *Request) *refusal {
	const perPod = prefix + "address-per-pod"
	switch {
	case !r.AddressPerPod:
	case r.ClusterIPOnly:
		return invalid(perPod+" needs outside addresses, which only a Service of type LoadBalancer has", "Set that type")
	case r.NodeAddresses:
		return invalid(perPod+" cannot use node addresses, which stay with their nodes", "Use a pool with addresses of its own, or "+prefix+"ports-per-pod")
	case r.Forwarding == Proxy:
		return invalid(prefix+"forwarding: proxy cannot carry "+perPod+", because the cluster's proxy sends every address to all pods", "Drop "+prefix+"forwarding")
	case r.Shared:
		return invalid(perPod+" gives each address to one pod, so none can be shared", "Drop the sharing key")
	case r.firstAuto() != nil:
		return invalid(fmt.Sprintf("%s leaves each pod all ports of its address, so %q has nothing to avoid", perPod, spelling(*r.firstAuto())), "Name the outside port")
	case r.PortsPerPod > 0 || r.sliced():
		return invalid(perPod+" leaves each pod all ports of its address, so there is nothing to slice", "Drop it, or "+prefix+"ports-per-pod")
	}
	return nil
}

func (r *Request) sliced() bool {
	return slices.ContainsFunc(r.Listeners, func(l Listener) bool { return l.PerPod > 0 })
}

// checkIdentity refuses egress and an address for each pod on a provider that has no pools.
func (d *decision) checkIdentity() *refusal {
	r, f := d.request, d.facts
	switch {
	case !r.Egress && !r.AddressPerPod, d.has(&f.pools):
		return nil
	case r.AddressPerPod:
		return d.lacks(ReasonFeatureNotSupported, "has no pool to give each pod an address from", "Use "+prefix+"ports-per-pod, or a Service for each pod")
	case !d.has(&f.passthrough):
		return d.lacks(ReasonFeatureNotSupported, "remaps to node ports, so no node can send from its address as "+prefix+"egress asks", "Use the cloud's NAT gateway")
	}
	return d.lacks(ReasonFeatureNotSupported, "delivers only the listeners' ports, so the answers to "+prefix+"egress would not arrive", "Use the cloud's NAT gateway")
}

// identityInWords says what an accepted request's pods have of their own.
func (r *Request) identityInWords() (sentences []string) {
	if r.sliced() {
		sentences = append(sentences, "It has ports for "+plural(ports.FewestSlices(r.Listeners), "pod"))
	}
	switch {
	case r.AddressPerPod && r.Egress:
		sentences = append(sentences, "Each pod has an address of its own, and sends from it")
	case r.AddressPerPod:
		sentences = append(sentences, "Each pod has an address of its own")
	case r.Egress:
		sentences = append(sentences, "Its pods send from its address")
	}
	return sentences
}

// sliceWidth is how many of a listener's ports go to one pod, or 0 if all pods share them.
func (r *Request) sliceWidth(l ports.Listener) int {
	switch {
	case l.InSpec || l.Len() == 1:
		return 0
	case l.PerPod > 0:
		return int(l.PerPod)
	}
	return r.PortsPerPod
}
