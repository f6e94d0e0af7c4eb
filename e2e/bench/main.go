// Command bench measures lb-controller in the lab, beside its peers, and prints one table.
//
// Each job runs in a process of its own, so that none inherits another's etcd.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

var (
	metalLBDir   = flag.String("metallb", "", "folder with MetalLB's `controller` and `speaker` binaries, and its CRDs in crds/")
	only         = flag.String("only", "", "run only the jobs whose names match this regular expression")
	runs         = flag.Int("runs", 3, "repeats of the slow measurements; quick ones get several times as many")
	manyServices = flag.Int("many", 10000, "the most Services that a job makes. The second round of the packet rates has so many, and 0 leaves it out")
	profileDir   = flag.String("profile", "", "also have perf profile each path of the packet rates and each cold start, into this `folder`")
	oneJob       = flag.String("job", "", "run this one job here, and print its rows as JSON")
)

type job struct {
	name string
	run  func(lab.T)
}

func jobs() []job {
	var list []job
	both := func(name string, run func(lab.T, product)) {
		list = append(list, job{name + "/ours", func(t lab.T) { run(t, ours{}) }})
		if *metalLBDir != "" {
			list = append(list, job{name + "/metallb", func(t lab.T) { run(t, metalLB{*metalLBDir}) }})
		}
	}
	both("first-answer", firstAnswer)
	both("scale", scale)
	for _, nodes := range []int{4, 20} {
		both(fmt.Sprintf("failover-%d", nodes), func(t lab.T, p product) { failover(t, p, nodes) })
	}
	return append(list,
		job{"failover/keepalived", keepalived},
		job{"silence", silence},
		job{"equal-paths", equalPaths},
		job{"packets", packets},
		job{"download", download},
		job{"writes-3", func(t lab.T) { writes(t, 3) }},
		job{"writes-100", func(t lab.T) { writes(t, 100) }},
		job{"bystanders", bystanders},
	)
}

func main() {
	flag.Parse()
	if i := slices.IndexFunc(jobs(), func(j job) bool { return j.name == *oneJob }); i >= 0 {
		lab.Run(func(t lab.T) {
			jobs()[i].run(t)
			if !t.Failed() {
				// The lab ends with this process, which is far quicker than emptying it.
				os.Exit(0)
			}
		})
	}
	if err := runAll(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runAll() error {
	chosen, err := regexp.Compile(*only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	var output bytes.Buffer
	var failures error
	for _, j := range jobs() {
		if !chosen.MatchString(j.name) {
			continue
		}
		if j.name == "writes-100" && !roomForNeighbors(20000) {
			failures = errors.Join(failures, errors.New("writes-100 would fill the machine's neighbour table, which all namespaces share; "+
				"raise net.ipv4.neigh.default.gc_thresh3 to 20000 to run it"))
			continue
		}
		fmt.Fprintf(os.Stderr, "%s %s\n", time.Now().Format(time.TimeOnly), j.name)
		child := exec.Command(os.Args[0], append(slices.Clone(os.Args[1:]), "-job", j.name)...)
		child.Stdout, child.Stderr = &output, os.Stderr
		if err := child.Run(); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", j.name, err))
		}
	}
	return errors.Join(failures, printTable(&output))
}

func roomForNeighbors(count int) bool {
	text, _ := os.ReadFile("/proc/sys/net/ipv4/neigh/default/gc_thresh3") // A container has none.
	limit, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return limit >= count
}

// row is the samples of one piece of work by one subject.
type row struct {
	Work, Subject, Unit string
	Samples             []float64
}

func (r row) cells() string {
	sorted := slices.Sorted(slices.Values(r.Samples))
	median := (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
	return fmt.Sprintf("| %s\t| %s\t| %s %s\t| %s-%s\t| %d\t|", r.Work, r.Subject, figure(median), r.Unit, figure(sorted[0]), figure(sorted[len(sorted)-1]), len(sorted))
}

func figure(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

func record(work, subject, unit string, samples ...float64) {
	r := row{work, subject, unit, samples}
	fmt.Fprintln(os.Stderr, r.cells())
	_ = json.NewEncoder(os.Stdout).Encode(r) // The parent would notice a broken pipe.
}

// printTable puts the subjects of each piece of work side by side.
func printTable(jobOutput io.Reader) error {
	var rows []row
	position := map[string]int{}
	for decoder := json.NewDecoder(jobOutput); decoder.More(); {
		var r row
		if err := decoder.Decode(&r); err != nil {
			return err
		}
		if _, seen := position[r.Work]; !seen {
			position[r.Work] = len(rows)
		}
		rows = append(rows, r)
	}
	slices.SortStableFunc(rows, func(a, b row) int { return position[a.Work] - position[b.Work] })
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 1, ' ', 0)
	fmt.Fprintln(table, "| Work\t| Subject\t| Median\t| Range\t| Runs\t|\n|---\t|---\t|---\t|---\t|---\t|")
	for _, r := range rows {
		fmt.Fprintln(table, r.cells())
	}
	return table.Flush()
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func must(t lab.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}
