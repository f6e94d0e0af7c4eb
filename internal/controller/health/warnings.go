package health

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// These are about what needs attention in a stored plan, but does not stop it from serving. Each gives the zero Problem if all is well.

const (
	reasonPodBeyondLastSlice = "PodBeyondLastSlice"
	reasonGossipBlocked      = "GossipBlocked"
)

func warning(holds bool, reason, format string, values ...any) service.Problem {
	if !holds {
		return service.Problem{}
	}
	return service.Problem{Reason: reason, Message: fmt.Sprintf(format, values...)}
}

// failedCandidates is about the failed nodes at which the Service's traffic could otherwise enter.
func (s subject) failedCandidates() service.Problem {
	failures := s.failuresOf("", everyNode)
	if len(failures) > 0 && !s.OnCloud() {
		failures = s.failuresAmong(s.elect(s.nodes.Failing, s.candidacy()))
	}
	return warning(len(failures) > 0, cluster.ReasonNodeFailed, "Traffic avoids the nodes that have failed, where it can. %s", describeFaults(failures))
}

func (s subject) podsWithoutSlice() service.Problem {
	count := cmp.Or(ports.FewestSlices(s.Listeners), s.Ordinals())
	if count == 0 {
		return service.Problem{}
	}
	var pods []string
	for _, pod := range s.cluster.Pods(s.service.Key, func(e cluster.Endpoint) bool { ordinal, numbered := e.Ordinal(); return !numbered || ordinal >= count }) {
		pods = append(pods, source.NameOf(pod))
	}
	slices.Sort(pods)
	names := printable.Abridge(slices.Compact(pods), 8, ", ")
	if s.AddressPerPod {
		return warning(len(pods) > 0, reasonPodBeyondLastSlice,
			"There are addresses for StatefulSet ordinals 0 to %d, and none for %s. Use a StatefulSet, raise %s, or run fewer pods.", count-1, names, v1beta1.AnnotationAddressPerPod)
	}
	return warning(len(pods) > 0, reasonPodBeyondLastSlice,
		"The ranges have %d slices, for StatefulSet ordinals 0 to %d, and none for %s. Widen them, lower %s, or run fewer pods.",
		count, count-1, names, v1beta1.AnnotationPortsPerPod)
}

func (s subject) gossipBlocked() service.Problem {
	return warning(s.Announced() && len(s.nodes.Deaf) > 0, reasonGossipBlocked,
		"The speakers on %s are running but cannot hear each other, so more than one node may announce the address. Open the gossip port (7956 by default, UDP and TCP) between the nodes.",
		printable.Abridge(s.nodes.Deaf, 4, ", on "))
}
