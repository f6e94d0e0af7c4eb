package layer2

import (
	"slices"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestANodeWithoutThePrograms(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2, Proxy: lab.NoProxy, Manual: true, Programs: []string{"setpriv"}})
	without, with := l.Nodes[0], l.Nodes[1]
	speaker := without.Speaker
	speaker.Program, speaker.Args = "setpriv", slices.Concat([]string{"--bounding-set=-bpf,-sys_admin,-perfmon", speaker.Program}, speaker.Args)
	l.StartOurs()
	l.Apply(lab.Layer2)
	vip, _ := serveFromOnePod(l)
	l.LAN.WaitAnswer(lab.UDP, vip, 5060)
	l.Eventually(reports(l, without, func(s v1beta1.SpeakerStatus) bool {
		return strings.Contains(s.DirectUnavailable, "cannot be loaded") && len(s.Faults) == 0
	}))
	l.Eventually(reports(l, with, func(s v1beta1.SpeakerStatus) bool { return s.DirectUnavailable == "" }))
}
