package forwarding

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
)

const (
	reasonPortConflict        = "PortConflict"
	reasonClusterCIDRsUnknown = "ClusterCIDRsUnknown"
	reasonHostSocketsUnknown  = "HostSocketsUnknown"
	reasonTooManyEndpoints    = "TooManyEndpoints"
)

func (s *resolved) faults() (faults []v1beta1.Fault) {
	if s.usedEndpoints < s.listedEndpoints {
		faults = append(faults, v1beta1.Fault{
			Reason: reasonTooManyEndpoints, LoadBalancer: s.name,
			Message: fmt.Sprintf("Only %d of %d endpoints get traffic, because a Service may take %d entries in a node's rules, and have %d endpoints in each IP family. "+
				"Use fewer and wider ranges in place of many ports, or split the Service.", s.usedEndpoints, s.listedEndpoints, cluster.MaxEntries, MaxEndpoints),
		})
	}
	if !s.conflicts.Empty() {
		faults = append(faults, v1beta1.Fault{
			Reason: reasonPortConflict, LoadBalancer: s.name, Ports: s.conflicts.String(),
			Message: fmt.Sprintf("A host process or a hostPort holds %s, which is left to it. Stop that, or choose another port.", s.conflicts),
		})
	}
	return faults
}

// unknownCIDRs looks, around a pod that sends from a Service's address, for an address of the cluster
// that would be taken for one outside it.
func unknownCIDRs(pod netip.Addr, claimants []*resolved, n *node) []v1beta1.Fault {
	inCluster := []netip.Addr{pod}
	if i := slices.IndexFunc(claimants, func(s *resolved) bool { return s.Plan.Direct() }); i >= 0 {
		inCluster = append(inCluster, claimants[i].Plan.ClusterIPs...)
	}
	for _, addr := range inCluster {
		if !n.inside.Contains(addr) {
			return []v1beta1.Fault{{
				Reason: reasonClusterCIDRsUnknown,
				Message: fmt.Sprintf("%s is in no pod or Service CIDR that is known, so a pod's traffic inside the cluster may leave from its Service's address. "+
					"Give the speakers those CIDRs with --cluster-cidrs.", addr),
			}}
		}
	}
	return nil
}

func unknownSockets(err error) v1beta1.Fault {
	return v1beta1.Fault{
		Reason:  reasonHostSocketsUnknown,
		Message: fmt.Sprintf("A Service on this node's addresses may take a port from a host process: %v.", err),
	}
}
