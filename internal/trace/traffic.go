package trace

import (
	"context"
	"maps"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/kube"
)

// maxAsked bounds the writes of one question about traffic.
const maxAsked = 200

// Traffic asks the speakers in the controller's namespace what they count for a LoadBalancer. A node that does not
// answer has nil. Of a great many nodes it asks the likely ones first, and says how many it left out.
func Traffic(ctx context.Context, client *kube.Client, home, name string, likely []string) (counts map[string]*v1beta1.NodeTraffic, unasked int, err error) {
	running, err := readSpeakers(ctx, client, home)
	if err != nil {
		return nil, 0, err
	}
	counts = map[string]*v1beta1.NodeTraffic{}
	for _, node := range slices.Concat(likely, slices.Sorted(maps.Keys(running))) {
		if running.runsOn(node) && len(counts) < maxAsked {
			counts[node] = nil
		}
	}
	q := newInquiry(client.Traces(home), running)
	defer q.end(ctx)
	if err = q.ask(ctx, v1beta1.TraceSpec{LoadBalancer: name}, slices.Collect(maps.Keys(counts))...); err == nil {
		err = q.awaitAll(ctx)
	}
	for node, status := range q.reports {
		counts[node] = status.Traffic
	}
	return counts, len(running) - len(counts), err
}
