package trace

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/status"
)

// counted sums a Service's series over the nodes. The labels are those that sort before "service", with %s for the namespace.
func (c cluster) counted(metric, labels, service string) (sum float64) {
	for _, node := range c.Nodes {
		sum += node.SpeakerMetric(fmt.Sprintf("lb_controller_service_%s_total{%s,service=%q", metric, fmt.Sprintf(labels, `namespace="default"`), service))
	}
	return sum
}

func (c cluster) volume(service string) [5]float64 {
	const in, out = `direction="in",%s`, `direction="out",%s`
	return [...]float64{
		c.counted("connections", "%s", service), c.counted("packets", in, service), c.counted("packets", out, service),
		c.counted("bytes", in, service), c.counted("bytes", out, service),
	}
}

func (c cluster) traffic(service string) *status.Traffic {
	out, err := c.CLI("status", service, "-o", "json")
	var s status.Service
	if err != nil || json.Unmarshal([]byte(out), &s) != nil || s.Traffic == nil {
		c.Fatalf("%v\n%s", err, out)
	}
	return s.Traffic
}

func (c cluster) countAll(names []string) {
	writes := c.RecordWrites()
	for _, name := range names {
		const flows, headers, probe = 10, 20 + 8 + 40 + 8, len("lab-probe 1 \n")
		before := c.volume(name)
		for i := range flows {
			for _, address := range c.Addresses(name) {
				c.Outside.FromPort(uint16(21000+i)).Answers(lab.UDP, address, port)
			}
		}
		got := c.volume(name)
		for i := range got {
			got[i] -= before[i]
		}
		if want := []float64{2 * flows, 2 * flows, 2 * flows, float64(flows * (headers + 2*probe))}; !slices.Equal(got[:4], want) || got[4] <= got[3] {
			c.Errorf("%s has counted %v; want %v, and more bytes out", name, got, want)
		}
	}
	if made := writes().By("speaker").Except("leases").Except("traces"); len(made) > 0 {
		c.Errorf("traffic has made the speakers write: %v", made)
	}

	for _, mode := range modes {
		// It has had a probe, which is no client.
		if t := c.traffic(mode + "-syslog"); !strings.Contains(t.Summary, "Nothing has arrived") || !strings.Contains(t.Summary, "outside the cluster") {
			c.Errorf("%s-syslog: %+v", mode, t)
		}
		stream := c.Outside.Stream(lab.UDP, c.Addresses(mode + "-far")[0], port, 50)
		c.Eventually(func() error {
			t, sum := c.traffic(mode+"-far"), 0.0
			for _, node := range t.Nodes {
				sum += node.PacketsIn
			}
			if t.LastArrival.IsZero() || len(t.Pods) != 1 || t.Pods[0].Name != mode+"-far" || sum < 10 || sum > 70 || t.Pods[0].PacketsIn != sum {
				return fmt.Errorf("%s-far, at 50 packets a second: %+v", mode, t)
			}
			return nil
		})
		if mode == "direct" {
			out, err := c.CLI("status", mode+"-far", "--watch", "--timeout", "3500ms")
			if c.Log("\n" + out); err != nil || strings.Count(out, "A packet last arrived") < 2 {
				c.Errorf("--watch: %v", err)
			}
		}
		stream.Stop()
		if mode != "proxy" {
			c.LAN.NoAnswer(lab.UDP, c.Addresses(mode + "-syslog")[0], port)
			if dropped := c.counted("dropped_packets", `%s,reason="source_range"`, mode+"-syslog"); dropped != 1 {
				c.Errorf("%s has dropped one stranger's packet, and counted %v", mode, dropped)
			}
		}
	}
}
