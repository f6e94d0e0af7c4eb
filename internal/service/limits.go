package service

import (
	"fmt"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// checkLimits refuses a Service whose rules would take a node so long to change that others wait.
func checkLimits(request capabilities.Request) *Problem {
	if count := len(request.SourceRanges); count > cluster.MaxSourceRanges {
		return &Problem{capabilities.ReasonSourceRangesNotSupported, fmt.Sprintf(
			"loadBalancerSourceRanges has %d entries, and the limit is %d. Join them into wider CIDRs, or filter at a firewall.", count, cluster.MaxSourceRanges)}
	}
	if count := ruleEntries(request); count > cluster.MaxEntries {
		return &Problem{capabilities.ReasonTooManyListeners, fmt.Sprintf(
			"The ports take %d entries in each node's rules, and the limit is %d. Use a few wide ranges that keep their numbers: a single port, "+
				"and each port of a range that is shifted with \"->\", takes entries of its own. Or split the Service.", count, cluster.MaxEntries)}
	}
	return nil
}

// ruleEntries is what the listeners take with one pod.
func ruleEntries(request capabilities.Request) int {
	blocks, translated := 0, 0
	for _, l := range request.Listeners {
		blocks += cluster.CountBlocks(l.Range)
		if l.Len() == 1 || l.Auto || l.Target != l.First {
			translated += l.Len()
		}
	}
	perBlock, perPort := 1, 1
	if request.Ranged {
		perBlock++ // On the ClusterIP.
	}
	if request.Ranged || request.Forwarding == capabilities.Direct && !request.ForwardingDefaulted {
		perBlock, perPort = perBlock+1, perPort+1 // On the way out.
	}
	if request.Local {
		perPort++ // For clients inside the cluster.
	}
	return len(request.Families) * (perBlock*blocks + perPort*translated)
}
