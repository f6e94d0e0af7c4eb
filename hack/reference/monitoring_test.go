package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

var (
	metricInQuery = regexp.MustCompile(`\b` + metricPrefix + `\w+`)
	// A name with an underscore that is not a call, a label or a variable is a metric.
	anyMetricInQuery = regexp.MustCompile(`(?:^|[^$\w])([a-z]+_\w+)(?:[^\w(]|$)`)
	labelValue       = regexp.MustCompile(`"[^"]*"`)
	labelInQuery     = regexp.MustCompile(`(\w+)(?:=|!=|=~|!~)"`)
	groupingInQuery  = regexp.MustCompile(`by \(([^)]*)\)`)
	labelInText      = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
)

// query is a PromQL expression, and the text that shows its labels.
type query struct{ expr, text string }

func queries(t *testing.T) (all []query) {
	rules, err := alerts(root)
	if err != nil {
		t.Fatal(err)
	}
	for _, rule := range rules {
		all = append(all, query{rule.Expr, rule.Annotations["description"]})
	}
	dashboard, err := read[struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}](root, "deploy/chart/files/dashboard.json")
	if err != nil {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			all = append(all, query{target.Expr, target.LegendFormat})
		}
	}
	if len(rules) == 0 || len(all) == len(rules) {
		t.Fatalf("found %d queries, %d of them alerts", len(all), len(rules))
	}
	return all
}

// series maps each name that a scrape can show to its labels.
func series(t *testing.T) map[string][]string {
	all, err := metrics(root)
	if err != nil {
		t.Fatal(err)
	}
	labels := map[string][]string{}
	for _, m := range all {
		if m.help == "" || slices.Contains(m.labels, "") {
			t.Errorf("%s needs a literal help text and literal labels, for the reference", m.name)
		}
		if m.kind != "histogram" {
			labels[m.name] = m.labels
			continue
		}
		labels[m.name+"_bucket"] = slices.Concat(m.labels, []string{"le"})
		labels[m.name+"_sum"], labels[m.name+"_count"] = m.labels, m.labels
	}
	return labels
}

func TestAlertsAndDashboardUseMetricsThatExist(t *testing.T) {
	known := series(t)
	for _, q := range queries(t) {
		labels := []string{"job", "node"} // from the ServiceMonitor
		for _, match := range anyMetricInQuery.FindAllStringSubmatch(labelValue.ReplaceAllString(q.expr, ""), -1) {
			own, exists := known[match[1]]
			if !exists {
				t.Errorf("no code has the metric %s, of: %s", match[1], q.expr)
			}
			labels = append(labels, own...)
		}
		for _, match := range slices.Concat(
			labelInQuery.FindAllStringSubmatch(q.expr, -1),
			groupingInQuery.FindAllStringSubmatch(q.expr, -1),
			labelInText.FindAllStringSubmatch(q.text, -1),
		) {
			for label := range strings.SplitSeq(match[1], ", ") {
				if !slices.Contains(labels, label) {
					t.Errorf("no metric has the label %s, in: %s", label, q.expr)
				}
			}
		}
	}
}

func TestDocsNameMetricsThatExist(t *testing.T) {
	known := series(t)
	for page, text := range pages(t) {
		for _, name := range metricInQuery.FindAllString(text, -1) {
			_, exists := known[name]
			_, histogram := known[name+"_bucket"]
			// A name that ends in an underscore is a prefix.
			if !exists && !histogram && !strings.HasSuffix(name, "_") {
				t.Errorf("%s names %s, which no code has", page, name)
			}
		}
	}
}
