// Package cluster holds what the controller and the speakers must read alike: slim views of
// Nodes, Speakers and EndpointSlices. It imports no client.
package cluster

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Node is what we need of a Kubernetes Node. It is never changed once made.
type Node struct {
	Name               string
	UID                types.UID
	Labels             map[string]string
	ProviderID         string
	Internal, External []netip.Addr
	PodCIDRs           []netip.Prefix
	NetworkUnavailable bool
	// Leaving is true once the node is being deleted, or an autoscaler has marked it for that.
	Leaving bool
	// ShuttingDown is true while the kubelet ends the pods before the machine goes off.
	ShuttingDown bool
}

// SlimNode reduces a Node, for a kube.Feed.
func SlimNode(node *corev1.Node) (*Node, bool) {
	slim := &Node{
		Name: node.Name, UID: node.UID, Labels: node.Labels, ProviderID: node.Spec.ProviderID,
		Leaving: node.DeletionTimestamp != nil || slices.ContainsFunc(node.Spec.Taints, foretellsRemoval),
		NetworkUnavailable: slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
			return condition.Type == corev1.NodeNetworkUnavailable && condition.Status == corev1.ConditionTrue
		}),
		ShuttingDown: slices.ContainsFunc(node.Status.Conditions, tellsOfShutdown),
	}
	for _, address := range node.Status.Addresses {
		ip, err := netip.ParseAddr(address.Address)
		switch {
		case err != nil:
		case address.Type == corev1.NodeInternalIP:
			slim.Internal = append(slim.Internal, ip)
		case address.Type == corev1.NodeExternalIP:
			slim.External = append(slim.External, ip)
		}
	}
	for _, cidr := range node.Spec.PodCIDRs {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			slim.PodCIDRs = append(slim.PodCIDRs, prefix)
		}
	}
	return slim, true
}

func foretellsRemoval(taint corev1.Taint) bool {
	// Karpenter's key was renamed in its v1.
	return taint.Key == "ToBeDeletedByClusterAutoscaler" || taint.Key == "karpenter.sh/disrupted" || taint.Key == "karpenter.sh/disruption"
}

// tellsOfShutdown goes by the message, since the kubelet has one reason for all that makes it not ready.
func tellsOfShutdown(condition corev1.NodeCondition) bool {
	return condition.Type == corev1.NodeReady && strings.Contains(condition.Message, "node is shutting down")
}

// Region is the node's region, or empty.
func (n *Node) Region() string { return n.Labels[corev1.LabelTopologyRegion] }

// Zone is the node's availability zone, or empty.
func (n *Node) Zone() string { return n.Labels[corev1.LabelTopologyZone] }

// Addresses returns the node's addresses of one type. The empty type means InternalIP.
func (n *Node) Addresses(kind corev1.NodeAddressType) []netip.Addr {
	if kind == corev1.NodeExternalIP {
		return n.External
	}
	return n.Internal
}

// Has reports whether ip is one of the node's own addresses, as a hostNetwork pod's is.
func (n *Node) Has(ip netip.Addr) bool {
	return slices.Contains(n.Internal, ip) || slices.Contains(n.External, ip)
}

// Excluded reports whether the node carries the label that keeps load balancers away.
func (n *Node) Excluded() bool {
	_, excluded := n.Labels[corev1.LabelNodeExcludeBalancers]
	return excluded
}

// Equal tells a real change from a heartbeat. Either node may be nil.
func (n *Node) Equal(other *Node) bool {
	if n == nil || other == nil {
		return n == other
	}
	return n.UID == other.UID && n.ProviderID == other.ProviderID &&
		n.NetworkUnavailable == other.NetworkUnavailable && n.Leaving == other.Leaving && n.ShuttingDown == other.ShuttingDown &&
		maps.Equal(n.Labels, other.Labels) && slices.Equal(n.PodCIDRs, other.PodCIDRs) &&
		slices.Equal(n.Internal, other.Internal) && slices.Equal(n.External, other.External)
}
