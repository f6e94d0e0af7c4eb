package speaker

import (
	"maps"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
	"github.com/lb-controller/lb-controller/internal/traffic"
)

// answerReports has the other speakers' reports that are not empty, by node.
type answerReports map[string]v1beta1.AnswerReport

// update takes the changed Speakers, and joins the reports of those that are heard to run. A dead node serves nobody.
func (r answerReports) update(changed map[kube.Key]*cluster.Speaker, view *gossip.View) traffic.Others {
	for key, speaker := range changed {
		if delete(r, key.Name); speaker != nil && len(speaker.Answers.Unanswered)+len(speaker.Answers.HandedOn)+len(speaker.Answers.Answered) > 0 {
			r[key.Name] = speaker.Answers
		}
	}
	live := maps.Clone(r)
	maps.DeleteFunc(live, func(node string, _ v1beta1.AnswerReport) bool {
		peer := view.Peers[node] // This node is no peer of its own.
		return peer.State != gossip.Up && peer.State != gossip.Blocked && !peer.Renewing
	})
	return traffic.Join(slices.Collect(maps.Values(live))...)
}
