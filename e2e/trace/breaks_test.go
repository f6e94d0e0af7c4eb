package trace

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

// breaks are what goes wrong on the pod's node, node-2, and what a trace makes of it.
var breaks = []struct{ name, step, table, chain string }{
	{"firewall", "pod's node", " filter", "FORWARD"},
	// The lab's pod network has no NetworkPolicy, so a chain stands in for one. e2e/cni has Calico's own.
	{"policy", "pod's node", "inet cni", "KUBE-POD-FW-1"},
	{"deaf", "pod", "", ""},
}

func TestEveryBreakInEveryMode(t *testing.T) {
	c := start(t, lab.Options{Programs: []string{"prometheus", "ip6tables"}})
	c.forbidLeaks()
	far, denied := c.Nodes[1], c.Outside.From(9)
	far.Run(t, "nft", "add chain inet cni KUBE-POD-FW-1; add chain inet cni policies { type filter hook forward priority 0; }; add rule inet cni policies jump KUBE-POD-FW-1")
	deny := func(node *lab.Node, match string) {
		node.Run(t, "nft", "add rule inet cni KUBE-POD-FW-1 "+match+" drop")
	}
	var broken []string
	for _, mode := range modes {
		for _, b := range breaks {
			broken = append(broken, mode+"-"+b.name)
			c.serve(mode+"-"+b.name, lab.PodSpec{Node: far, Silent: b.name == "deaf"})
		}
		c.serve(mode+"-good", lab.PodSpec{Node: far})
		c.serve(mode+"-syslog", lab.PodSpec{Node: far})
		// These two get only UDP. One never listened, and the other stops answering.
		c.serve(mode+"-deaf-udp", lab.PodSpec{Node: far, Silent: true})
		c.serve(mode+"-firewall-udp", lab.PodSpec{Node: far})
		broken = append(broken, mode+"-deaf-udp", mode+"-firewall-udp")
		walled, closed := c.pods[mode+"-firewall"], c.pods[mode+"-policy"]
		far.Run(t, "iptables", "-I", "FORWARD", "-d", walled.V4.String(), "-j", "DROP")
		far.Run(t, "ip6tables", "-I", "FORWARD", "-d", walled.V6.String(), "-j", "DROP")
		deny(far, "ip daddr "+closed.V4.String())
		deny(far, "ip6 daddr "+closed.V6.String())
	}
	// One client is denied on both nodes, and the pod on node-2 admits nobody. The pod on node-1 serves the others.
	c.serve("direct-partly", lab.PodSpec{Node: far})
	c.StartPod(lab.PodSpec{Name: "second", Labels: map[string]string{"app": "direct-partly"}}).WaitEndpoint("direct-partly")
	deny(far, "ip daddr "+c.pods["direct-partly"].V4.String())
	c.Nodes[0].Run(t, "nft", "add chain inet cni policies { type filter hook forward priority 0; }; add rule inet cni policies ip saddr "+denied.V4.String()+" drop")
	phrases := c.breakTheNetwork(far)
	broken = slices.AppendSeq(broken, maps.Keys(phrases))
	c.startPrometheus()

	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	keepTrying := func(try func(i int)) {
		clients.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				try(i)
				time.Sleep(200 * time.Millisecond)
			}
		})
	}
	for name := range c.pods {
		c.WaitReady(name)
	}
	for _, mode := range modes {
		c.Outside.Answers(lab.UDP, c.Addresses(mode + "-firewall-udp")[0], port)
		far.Run(t, "iptables", "-I", "FORWARD", "-d", c.pods[mode+"-firewall-udp"].V4.String(), "-j", "DROP")
	}
	began := time.Now()
	for name := range c.pods {
		address := c.Addresses(name)[0]
		if strings.HasSuffix(name, "-unheard") {
			// A client that waits for its answer sends its SYN again.
			keepTrying(func(int) {
				patient, cancel := context.WithTimeout(ctx, 4*time.Second)
				defer cancel()
				_, _ = c.Outside.DialContext(patient, "tcp", fmt.Sprint(address, ":", port))
			})
			continue
		}
		if strings.HasSuffix(name, "-syslog") || strings.HasSuffix(name, "-udp") {
			keepTrying(func(int) {
				if conn, err := c.Outside.DialContext(ctx, "udp", fmt.Sprint(address, ":", port)); err == nil {
					fmt.Fprintln(conn, "<14>a line for the log")
					conn.Close()
				}
			})
			continue
		}
		keepTrying(func(i int) { _, _ = c.Outside.From(i%8).Probe(lab.TCP, address, port) })
		keepTrying(func(int) { _, _ = denied.Probe(lab.TCP, address, port) })
	}
	onlyTheBroken := func() {
		t.Helper()
		for name := range c.pods {
			if degraded := meta.FindStatusCondition(c.Service(name).Status.Conditions, v1beta1.ConditionDegraded); degraded != nil && !slices.Contains(broken, name) {
				t.Errorf("%s is Degraded: %s", name, degraded.Message)
			}
		}
	}
	for _, name := range broken {
		t.Log(c.WaitCondition(name, v1beta1.ConditionDegraded, true, "Unanswered", "node-2", phrases[name]).Message)
	}
	t.Logf("all were Degraded after %.1f s", time.Since(began).Seconds())
	onlyTheBroken()
	if out, _ := c.CLI("status", "nat-deaf"); !strings.Contains(out, "Problem:\n  Degraded is true (Unanswered)") {
		t.Errorf("status says\n%s", out)
	}

	var slowest time.Duration
	for _, mode := range modes {
		for _, b := range breaks {
			for i, protocol := range []lab.Protocol{lab.TCP, lab.UDP} {
				began := time.Now()
				r, last := c.trace(mode+"-"+b.name, c.Outside.AddrFor(c.Addresses(mode + "-" + b.name)[i]), protocol)
				if slowest = max(slowest, time.Since(began)); r.GotThrough || last.Name != b.step || last.Node != far.Name || last.Cure == "" ||
					!strings.HasSuffix(last.Table, b.table) || last.Chain != b.chain {
					t.Errorf("got\n%s", r)
				} else if mode == "nat" && i == 0 {
					t.Log("\n" + r.String())
				}
			}
		}
	}
	t.Logf("the slowest trace took %.1f s", slowest.Seconds())

	slices.Sort(broken)
	c.Eventually(func() error {
		if firing := c.query(`ALERTS{alertname="LBControllerServiceUnanswered",alertstate="firing"}`); !slices.Equal(firing, broken) {
			return fmt.Errorf("the alert fires for %v", firing)
		}
		return nil
	})
	if degraded := c.query(`lb_controller_service_degraded{reason="Unanswered"}`); !slices.Equal(degraded, broken) {
		t.Errorf("the controller's metric has %v", degraded)
	}
	onlyTheBroken()

	far.Run(t, "iptables", "-F", "FORWARD")
	c.Eventually(func() error {
		for _, mode := range modes {
			if meta.FindStatusCondition(c.Service(mode+"-firewall").Status.Conditions, v1beta1.ConditionDegraded) != nil {
				return fmt.Errorf("%s-firewall is still Degraded", mode)
			}
		}
		return nil
	})
}

// breakTheNetwork makes Services whose packets no node drops. It gives a phrase of each one's condition.
func (c cluster) breakTheNetwork(far *lab.Node) map[string]string {
	for _, name := range []string{"direct-unheard", "nat-unheard", "direct-missed-udp"} {
		c.serve(name, lab.PodSpec{Node: far})
		host, family, match := c.Router.Namespace, "ip", fmt.Sprint("ip saddr ", c.WaitReady(name)[0])
		if name == "direct-missed-udp" {
			host, family, match = c.Switch.Namespace, "bridge", fmt.Sprint("ether daddr ", far.MAC, " ip daddr ", c.Addresses(name)[0])
		}
		host.Run(c.T, "nft", fmt.Sprintf("add table %s guard { chain through { type filter hook forward priority 0; %s drop; }; }", family, match))
	}
	return map[string]string{"direct-unheard": "replyViaAnnouncer", "nat-unheard": "no client gets its answer", "direct-missed-udp": "node-1 hands them on"}
}

func (c cluster) startPrometheus() {
	var speakers []string
	for _, node := range c.Nodes {
		speakers = append(speakers, fmt.Sprintf("{targets: ['%s:7957'], labels: {node: %s}}", node.V4, node.Name))
	}
	config := c.WriteFile("prometheus.yaml", fmt.Sprintf(`
global: {scrape_interval: 2s, evaluation_interval: 2s}
rule_files: [%q]
scrape_configs:
  - {job_name: lb-controller-controller, static_configs: [{targets: ['127.0.0.1:7958']}]}
  - {job_name: lb-controller-speaker, static_configs: [%s]}
`, filepath.Join(lab.Root(), "deploy/chart/files/alerts.yaml"), strings.Join(speakers, ", ")))
	c.Process(c.Control, "prometheus", "prometheus", "--config.file="+config, "--storage.tsdb.path="+filepath.Join(c.Dir, "tsdb"), "--web.listen-address=127.0.0.1:9090").Start()
}

// query lists the Services in the result of a Prometheus query.
func (c cluster) query(expression string) []string {
	page, err := lab.HTTPGet(c.Control, 9090, "/api/v1/query?query="+url.QueryEscape(expression))
	c.must(err)
	var response struct {
		Data struct {
			Result []struct{ Metric struct{ Service string } }
		}
	}
	c.must(json.Unmarshal([]byte(page), &response))
	services := map[string]bool{}
	for _, series := range response.Data.Result {
		services[series.Metric.Service] = true
	}
	return slices.Sorted(maps.Keys(services))
}
