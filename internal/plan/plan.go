// Package plan gives the verdicts for the Services in manifests, with no cluster.
// It reads and decides with the same code as the controller.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/manifest"
	"github.com/lb-controller/lb-controller/internal/migrate"
	"github.com/lb-controller/lb-controller/internal/printable"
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
	Notes []Note

	profiles []capabilities.Profile
	services []*candidate
	rejects  bool
}

// candidate is a Service that gets a verdict.
type candidate struct {
	object  manifest.Object
	request capabilities.Request
	// invalid rejects it on every provider.
	invalid *fault
	// addresses are those that another controller has given it.
	addresses []string
	// modeUnknown is true if it is served already, in a mode that it did not name and may keep.
	modeUnknown bool
	// inPools is what the input's pools make of it, on the provider that has pools.
	inPools struct {
		provider string
		// refusal is one that no other pool of the cluster could mend.
		refusal    *service.Problem
		forwarding capabilities.Forwarding
	}
}

func (c *candidate) forwarding(profile capabilities.Profile) capabilities.Forwarding {
	switch {
	case c.modeUnknown:
		return ""
	case c.inPools.provider == profile.Name() && c.inPools.forwarding != "":
		return c.inPools.forwarding
	}
	return profile.Resolve(c.request).Forwarding
}

func (c *candidate) decide(profile capabilities.Profile) (capabilities.Plan, manifest.Position) {
	if c.invalid != nil {
		return capabilities.Plan{Verdict: capabilities.Reject, Reason: c.invalid.Reason, Message: c.invalid.Message}, c.invalid.at
	}
	if no := c.inPools.refusal; no != nil && c.inPools.provider == profile.Name() {
		return capabilities.Plan{Verdict: capabilities.Reject, Reason: no.Reason, Message: no.Message}, c.object.Position
	}
	return capabilities.Decide(c.request, profile), c.object.Position
}

// Empty reports whether the input has no Service for lb-controller.
func (r *Report) Empty() bool { return len(r.services) == 0 }

// items decides each Service for each profile, in the order of the input. Together they can be far larger than it, so none is kept.
func (r *Report) items(yield func(Item) bool) {
	for _, s := range r.services {
		for _, profile := range r.profiles {
			plan, at := s.decide(profile)
			if r.rejects = r.rejects || plan.Verdict == capabilities.Reject; !yield(newItem(s, at, profile, plan)) {
				return
			}
		}
	}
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
	return printable.Line(fmt.Sprintf("%s: %s: %s", n.Position, level, n.Text))
}

// Failed reports whether a Service is rejected or an object is invalid. Write the report first.
func (r *Report) Failed() bool {
	return r.rejects || slices.ContainsFunc(r.Notes, func(n Note) bool { return n.Fault })
}

func (r *Report) warn(o manifest.Object, at manifest.Position, text string) {
	r.Notes = append(r.Notes, Note{Position: at, Text: describe(o) + ": " + text})
}

func describe(o manifest.Object) string {
	if isService(o) {
		return "Service " + shortName(o)
	}
	return strings.TrimSpace(clip(o.GetKind()) + " " + clip(o.GetName()))
}

func shortName(o manifest.Object) string { return clip(namespaceOf(o)) + "/" + clip(o.GetName()) }

// clip cuts a name that is longer than any in Kubernetes, since it is printed many times.
func clip(name string) string {
	if len(name) > validation.DNS1123SubdomainMaxLength {
		return strings.ToValidUTF8(name[:validation.DNS1123SubdomainMaxLength], "") + "..."
	}
	return name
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
	p.profiles, p.config = options.Profiles, p.checkConfig(objects)
	p.rehearsal = newRehearsal(p.config, objects)
	for _, o := range objects {
		if isService(o) {
			p.planService(o)
		} else if misspeltService(o) {
			p.Notes = append(p.Notes, Note{o.Position, true, describe(o) + `: Kubernetes has no such type. Write "apiVersion: v1" and "kind: Service".`})
		} else if migrate.IsLegacyConfig(o.Unstructured) {
			p.warn(o, o.Position, "This is MetalLB's legacy configuration, which is not read. Convert it with `lb-controller migrate`, and plan with the result.")
		}
	}
	p.warnOfSharedAddresses()
	p.rehearsal.run(&p.Report)
	p.rehearsal.fitForwarding(service.Options{DefaultForwarding: p.DefaultForwarding})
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
		spec, refusal = service.Read(s.Service, service.Options{DefaultForwarding: p.DefaultForwarding, IsNodePool: p.isNodePool, Stale: service.StaleRequests(s.Service)})
		if refusal != nil {
			invalid = &fault{*refusal, blame(o, refusal.Message)}
		}
		for _, warning := range spec.Warnings {
			p.warn(o, blame(o, warning.Message), warning.Message)
		}
		p.workloads.complete(&spec.Request, s.Service)
		p.warnOfPods(o, s.Service, spec.Request)
	}

	c := &candidate{object: o, request: spec.Request, invalid: invalid}
	c.modeUnknown = s != nil && servedByUs(s.Service) && !spec.ForwardingChosen
	if s != nil && !servedByUs(s.Service) {
		c.addresses = presentAddresses(s.Service)
		if mark := service.CloudFinalizer(s.Service); mark != "" && p.Class == "" {
			p.warn(o, o.At("metadata.finalizers"), service.LeftToCloud(mark))
		}
	}
	p.services = append(p.services, c)
	for _, profile := range p.Profiles {
		if s != nil && (len(c.addresses) > 0 || len(p.config.Pools) > 0 && profile.Name() == p.rehearsal.provider.Profile(false)) {
			decision, _ := c.decide(profile)
			p.foretell(o, s.Service, spec, profile, decision)
			p.rehearsal.add(c, s.Service, spec, profile, decision)
		}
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
