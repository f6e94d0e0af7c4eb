// Package plan gives the verdicts for the Services in manifests, with no cluster.
// It reads and decides with the same code as the controller.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/manifest"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// Options say what to plan for.
type Options struct {
	Profiles []capabilities.Profile
	// Class narrows the Services to one loadBalancerClass, as it does for the controller.
	Class             string
	DefaultForwarding capabilities.Forwarding
}

// Report is the outcome for all the input.
type Report struct {
	// Items has one entry for each Service and profile, in the order of the input.
	Items []Item
	Notes []Note
}

// Note is a fault of an object that is not a Service, or a warning about any.
type Note struct {
	Position manifest.Position
	Fault    bool
	Text     string
}

// String gives "file:line: warning: Kind name: text".
func (n Note) String() string {
	level := "warning"
	if n.Fault {
		level = "error"
	}
	return fmt.Sprintf("%s: %s: %s", n.Position, level, n.Text)
}

// Failed reports whether a Service is rejected or an object is invalid.
func (r *Report) Failed() bool {
	return slices.ContainsFunc(r.Items, func(i Item) bool { return i.Verdict == capabilities.Reject }) ||
		slices.ContainsFunc(r.Notes, func(n Note) bool { return n.Fault })
}

func (r *Report) warn(o manifest.Object, at manifest.Position, text string) {
	r.Notes = append(r.Notes, Note{Position: at, Text: describe(o) + ": " + text})
}

func describe(o manifest.Object) string {
	if isService(o) {
		return "Service " + namespaceOf(o) + "/" + o.GetName()
	}
	return strings.TrimSpace(o.GetKind() + " " + o.GetName())
}

func namespaceOf(o manifest.Object) string { return cmp.Or(o.GetNamespace(), "default") }

// planner holds what one Service's verdict may take from the other objects.
type planner struct {
	Report
	Options
	config    *config.Config
	workloads workloads
	rehearsal *rehearsal
	seen      map[string]manifest.Position
}

// Make checks the pools, peers and advertisements among the objects, and decides each Service.
func Make(objects []manifest.Object, options Options) *Report {
	p := &planner{Options: options, workloads: findWorkloads(objects), seen: map[string]manifest.Position{}}
	p.config = p.checkConfig(objects)
	p.rehearsal = newRehearsal(p.config, objects)
	for _, o := range objects {
		if isService(o) {
			p.planService(o)
		} else if misspeltService(o) {
			p.Notes = append(p.Notes, Note{o.Position, true, describe(o) + `: Kubernetes has no such type. Write "apiVersion: v1" and "kind: Service".`})
		}
	}
	p.rehearsal.run(&p.Report)
	slices.SortStableFunc(p.Notes, func(a, b Note) int {
		return cmp.Or(cmp.Compare(a.Position.File, b.Position.File), cmp.Compare(a.Position.Line, b.Position.Line))
	})
	return &p.Report
}

func (p *planner) planService(o manifest.Object) {
	s, invalid := readService(o)
	if invalid == nil && !service.Ours(s.Service, p.Class) {
		p.passOver(o, s)
		return
	}
	if invalid != nil && !mayBeOurs(o) {
		return
	}
	p.warnOfSpelling(o, s)

	var spec service.Spec
	if invalid == nil {
		var refusal *service.Problem
		spec, refusal = service.Read(s.Service, service.Options{DefaultForwarding: p.DefaultForwarding, IsNodePool: p.isNodePool})
		if refusal != nil {
			invalid = &fault{*refusal, blame(o, refusal.Message)}
		}
		for _, warning := range spec.Warnings {
			p.warn(o, blame(o, warning.Message), warning.Message)
		}
		p.workloads.complete(&spec.Request, s.Service)
	}

	for _, profile := range p.Profiles {
		var decision capabilities.Plan
		at := o.Position
		if invalid != nil {
			decision, at = capabilities.Plan{Verdict: capabilities.Reject, Reason: invalid.Reason, Message: invalid.Message}, invalid.at
		} else {
			decision = capabilities.Decide(spec.Request, profile)
			p.rehearsal.add(o, s.Service, spec, profile, decision)
		}
		p.Items = append(p.Items, newItem(o, at, profile, spec.Request, decision))
	}
}

func (p *planner) isNodePool(name string) bool {
	pool, _ := p.config.Pool(name)
	return pool.Nodes != nil
}

// passOver says why a Service has no verdict, where the user may have expected one.
func (p *planner) passOver(o manifest.Object, s *decoded) {
	switch {
	case s.Spec.Type != loadBalancer:
		spec, _ := service.Read(s.Service, service.Options{})
		for _, warning := range spec.Warnings {
			p.warn(o, blame(o, warning.Message), warning.Message)
		}
	case s.Spec.LoadBalancerClass != nil:
		p.warn(o, o.At("spec.loadBalancerClass"), fmt.Sprintf("It has the class %[1]s, and is passed over. To plan it, add --class %[1]s.", *s.Spec.LoadBalancerClass))
	default:
		p.warn(o, o.Position, "It has no loadBalancerClass, and is passed over because of --class.")
	}
}

// warnOfSpelling points out what is not read as the user meant it.
func (p *planner) warnOfSpelling(o manifest.Object, s *decoded) {
	name := describe(o)
	if first, repeated := p.seen[name]; repeated {
		p.warn(o, o.Position, fmt.Sprintf("It is also at %s. Both get a verdict, but applying them leaves only this one.", first))
	}
	p.seen[name] = o.Position
	p.warnOfRepeats(o)
	if s != nil {
		for _, warning := range s.warnings {
			p.warn(o, warning.at, warning.Message)
		}
	}
}

func (r *Report) warnOfRepeats(o manifest.Object) {
	for _, repeat := range o.Repeated {
		r.warn(o, repeat.Position, fmt.Sprintf("%s is given twice, and only the last counts.", repeat.Key))
	}
}

// blame finds the line of the annotation that a message names first.
func blame(o manifest.Object, message string) manifest.Position {
	culprit, first := "", len(message)
	for key := range o.GetAnnotations() {
		if i := strings.Index(message, key); i >= 0 && (i < first || i == first && len(key) > len(culprit)) {
			culprit, first = key, i
		}
	}
	if culprit == "" {
		return o.Position
	}
	return o.At("metadata.annotations." + culprit)
}
