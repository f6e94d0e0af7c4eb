package lab

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

const (
	speakerPort    = 7957
	controllerPort = 7958
)

// HTTPGet fetches a path from a port on a namespace's loopback address.
func HTTPGet(ns *testenv.Namespace, port int, path string) (string, error) {
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: ns.DialContext, DisableKeepAlives: true, DisableCompression: true}}
	response, err := client.Get(fmt.Sprintf("http://127.0.0.1:%d%s", port, path))
	if err != nil {
		return "", fmt.Errorf("in %s: %w", ns.Name, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("in %s: %s: %s: %s", ns.Name, response.Request.URL, response.Status, body)
	}
	return string(body), err
}

func (l *Lab) waitHTTP(ns *testenv.Namespace, port int, path string) {
	l.t.Helper()
	l.Eventually(func() error {
		_, err := HTTPGet(ns, port, path)
		return err
	})
}

// SpeakerMetric sums the speaker's series that start with a name, or with a name and some labels.
func (n *Node) SpeakerMetric(series string) float64 {
	return n.lab.metric(n.Namespace, speakerPort, series)
}

// ControllerMetric is SpeakerMetric for the controller.
func (l *Lab) ControllerMetric(series string) float64 {
	return l.metric(l.Control, controllerPort, series)
}

func (l *Lab) metric(ns *testenv.Namespace, port int, series string) (sum float64) {
	l.t.Helper()
	page, err := HTTPGet(ns, port, "/metrics")
	l.must(err)
	for line := range strings.Lines(page) {
		rest, ok := strings.CutPrefix(line, series)
		if ok && strings.ContainsAny(rest[:1], " {,}") {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			l.must(err)
			sum += value
		}
	}
	return sum
}

// report prints what usually explains a failure, and keeps the rest in a folder.
func (l *Lab) report() {
	l.t.Helper()
	for _, p := range l.processes {
		if filepath.Dir(p.Program) == filepath.Dir(Binary()) {
			l.t.Logf("the end of the log of %s:\n%s", p.Name, tail(p.Log(), 12))
		}
	}
	save := func(name string, content []byte) { _ = os.WriteFile(filepath.Join(l.Dir, name), content, 0o644) }
	for _, n := range l.Nodes[:min(len(l.Nodes), 5)] {
		out, _ := n.Command("nft", "list", "ruleset").CombinedOutput()
		save(n.Name+".nft", out)
		out, _ = n.Command("conntrack", "-L").CombinedOutput()
		save(n.Name+".conntrack", out)
	}
	routes, _ := l.Router.Command("ip", "route", "show", "table", "all").CombinedOutput()
	save("router.routes", routes)

	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if l.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil {
		l.reportObjects()
		out, _ := l.TryKubectl("get", "-A", "-o", "yaml", "services,endpointslices,lb-controller,leases,events")
		save("objects.yaml", []byte(out))
	}
	if kept, err := os.MkdirTemp("", "lb-controller-lab-"); err == nil {
		logs, _ := filepath.Glob(filepath.Join(l.Dir, "*.*"))
		for _, path := range append(logs, l.APIServer.logPath, l.manager.logPath) {
			if content, err := os.ReadFile(path); err == nil {
				_ = os.WriteFile(filepath.Join(kept, filepath.Base(path)), content, 0o644) // As much as can be.
			}
		}
		l.t.Logf("logs, objects and rulesets are in %s", kept)
	}
}

func (l *Lab) reportObjects() {
	l.t.Helper()
	const most = 6
	var text strings.Builder
	services, _ := List[corev1.Service](l, "services")
	for _, s := range services[:min(len(services), most)] {
		if len(s.Status.Conditions) > 0 {
			fmt.Fprintf(&text, "Service %s/%s:\n%s", s.Namespace, s.Name, FormatConditions(s.Status.Conditions))
		}
	}
	speakers, _ := List[v1beta1.Speaker](l, "speakers")
	for _, s := range speakers[:min(len(speakers), most)] {
		if len(s.Status.Faults) > 0 {
			faults, _ := yaml.Marshal(s.Status.Faults[:min(len(s.Status.Faults), most)])
			fmt.Fprintf(&text, "Speaker %s has faults:\n%s", s.Name, faults)
		}
	}
	l.t.Logf("the cluster at the end:\n%s", &text)
}
