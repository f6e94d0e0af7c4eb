package cidrs

import (
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// source is read from the first of its resources that the API server has.
type source struct {
	name string
	// resources are written as "resource.version.group".
	resources []string
	read      func(*unstructured.Unstructured) ([]netip.Prefix, bool)
	// reduce turns all objects' prefixes into CIDRs, whatever their order.
	reduce func([]netip.Prefix) []netip.Prefix
}

var sources = []source{
	// Before Kubernetes 1.33 ServiceCIDRs are off by default. Where they are on, there may be several.
	{"Services", []string{
		"servicecidrs.v1.networking.k8s.io", "servicecidrs.v1beta1.networking.k8s.io", "servicecidrs.v1alpha1.networking.k8s.io", "services.v1.",
	}, readSpec[serviceCIDR], coverClusterIPs},
	// Where both of Calico's groups are served, the second is a view of the first, and is down whenever the pod network is.
	{"Calico's pools", []string{"ippools.v1.crd.projectcalico.org", "ippools.v3.projectcalico.org"}, readSpec[calicoPool], merge},
	{"Calico's blocks", []string{"blockaffinities.v1.crd.projectcalico.org", "blockaffinities.v3.projectcalico.org"}, readSpec[calicoBlock], merge},
	{"Cilium's nodes", []string{"ciliumnodes.v2.cilium.io"}, readSpec[ciliumNode], merge},
}

// readSpec passes over an object that it cannot understand.
func readSpec[S interface{ cidrs() []string }](raw *unstructured.Unstructured) (prefixes []netip.Prefix, present bool) {
	var object struct {
		Spec S `json:"spec"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, &object); err != nil {
		return nil, false
	}
	for _, cidr := range object.Spec.cidrs() {
		// A default route is no pod range: it would leave no client outside the cluster.
		if prefix, err := netip.ParsePrefix(cidr); err == nil && prefix.Bits() > 0 {
			prefixes = append(prefixes, prefix.Masked())
		}
	}
	return prefixes, true
}

// serviceCIDR is a ServiceCIDR, or else a Service.
type serviceCIDR struct {
	CIDRs      []string `json:"cidrs"`
	ClusterIPs []string `json:"clusterIPs"`
}

func (s serviceCIDR) cidrs() []string {
	for _, text := range s.ClusterIPs {
		if ip, err := netip.ParseAddr(text); err == nil {
			s.CIDRs = append(s.CIDRs, netip.PrefixFrom(ip, ip.BitLen()).String())
		}
	}
	return s.CIDRs
}

type calicoPool struct {
	CIDR         string   `json:"cidr"`
	Disabled     bool     `json:"disabled"`
	NodeSelector string   `json:"nodeSelector"`
	AllowedUses  []string `json:"allowedUses"`
}

// cidrs leaves out a pool that no node draws from, since that is how Calico is told not to
// masquerade toward an outside network. Any pods that it has are found by their blocks.
func (p calicoPool) cidrs() []string {
	unused := p.Disabled || strings.ReplaceAll(p.NodeSelector, " ", "") == "!all()"
	if unused || slices.Contains(p.AllowedUses, "LoadBalancer") {
		return nil
	}
	return []string{p.CIDR}
}

// calicoBlock is a BlockAffinity: a part of a pool that one node draws from.
type calicoBlock struct {
	CIDR string `json:"cidr"`
	// Type is "virtual" for a block of load balancers' addresses.
	Type string `json:"type"`
}

func (b calicoBlock) cidrs() []string {
	if b.Type == "virtual" {
		return nil
	}
	return []string{b.CIDR}
}

type ciliumNode struct {
	IPAM struct {
		// PodCIDRs are set in the cluster-pool and kubernetes modes.
		PodCIDRs []string `json:"podCIDRs"`
		// Pools are set in the multi-pool mode.
		Pools struct {
			Allocated []struct {
				CIDRs []string `json:"cidrs"`
			} `json:"allocated"`
		} `json:"pools"`
		// Pool has single addresses, in the modes that take them from a cloud's subnets.
		Pool map[string]struct{} `json:"pool"`
	} `json:"ipam"`
}

func (n ciliumNode) cidrs() []string {
	if len(n.IPAM.Pool) > 0 {
		return nil // No pod is in PodCIDRs then.
	}
	cidrs := n.IPAM.PodCIDRs
	for _, pool := range n.IPAM.Pools.Allocated {
		cidrs = append(cidrs, pool.CIDRs...)
	}
	return cidrs
}
