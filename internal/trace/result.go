package trace

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/lb-controller/lb-controller/internal/printable"
)

// The steps, in order.
const (
	stepPlan         = "plan"
	stepAnnouncement = "announcement"
	stepSourceRanges = "source ranges"
	stepEntryNode    = "entry node"
	stepSteering     = "steering"
	stepPodNode      = "pod's node"
	stepPod          = "pod"
	stepAnswer       = "answer"
)

// Result is what became of a probe. Its JSON form is what `-o json` prints.
type Result struct {
	Service string `json:"service"`
	Client  string `json:"client"`
	// Address is empty if the trace ended before one was chosen.
	Address    string `json:"address,omitempty"`
	Port       string `json:"port"`
	Forwarding string `json:"forwarding,omitempty"`
	GotThrough bool   `json:"gotThrough"`
	EntryNode  string `json:"entryNode,omitempty"`
	Pod        string `json:"pod,omitempty"`
	PodNode    string `json:"podNode,omitempty"`
	// Steps end with the first that failed.
	Steps []Step `json:"steps"`
}

// Step is one part of the way.
type Step struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	Node string `json:"node,omitempty"`
	// Message says what happened, which for a failed step is the cause.
	Message string `json:"message"`
	Cure    string `json:"cure,omitempty"`
	// Table and Chain are set for a drop in netfilter.
	Table string `json:"table,omitempty"`
	Chain string `json:"chain,omitempty"`
}

// pass and fail add a step, and report whether to go on.
func (r *Result) pass(name, node, format string, args ...any) bool {
	r.Steps = append(r.Steps, Step{Name: name, OK: true, Node: node, Message: fmt.Sprintf(format, args...)})
	return true
}

func (r *Result) fail(name, node, cause, cure string) bool {
	r.Steps = append(r.Steps, Step{Name: name, Node: node, Message: cause, Cure: cure})
	return false
}

// String is a line for each step, and then the outcome.
func (r Result) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s, from %s to %s\n\n", printable.Line(r.Service), r.Client, strings.TrimSpace(r.Address+" port "+r.Port))
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, step := range r.Steps {
		outcome := "ok"
		if !step.OK {
			outcome = "FAILED"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\n", outcome, step.Name, printable.Line(step.Message))
	}
	_ = w.Flush() // A strings.Builder takes everything.
	line := func(format string, args ...any) { fmt.Fprintln(&text, printable.Line(fmt.Sprintf(format, args...))) }
	line("")
	switch last := r.Steps[len(r.Steps)-1]; {
	case r.GotThrough && r.Pod != "":
		line("The probe got through: it entered at %s, and reached %s on %s.", r.EntryNode, r.Pod, r.PodNode)
	case r.GotThrough:
		line("The probe got through: it entered at %s.", r.EntryNode)
	default:
		if last.Node != "" {
			line("Node:  %s", last.Node)
		}
		if line("Cause: %s", last.Message); last.Cure != "" {
			line("Cure:  %s", last.Cure)
		}
	}
	return text.String()
}
