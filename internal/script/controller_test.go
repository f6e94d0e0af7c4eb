package script

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	clusterview "github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/core"
	"github.com/lb-controller/lb-controller/internal/controller/source"
)

// The times of the controllers' election.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// leaderLease is the Lease that the replicas campaign for. holder is nil while it is free.
type leaderLease struct {
	holder  *process
	renewed time.Duration
}

// replica is one of the controller's pods. Its process is nil while it does not run.
type replica struct {
	*process
	c    *cluster
	name string
	// core is nil unless it leads. renewed is when it last wrote the Lease.
	core    *core.Core
	renewed time.Duration
}

func (r *replica) start() {
	if r.process == nil {
		r.process, r.core = &process{cluster: r.c, name: r.name, online: func() bool { return true }}, nil
		r.after(r.latency(), func() { r.every(retryPeriod, r.campaign) })
	}
}

func (r *replica) kill() {
	if r.process != nil {
		r.dead = true
		r.process, r.core = nil, nil
	}
}

func (r *replica) stop() {
	if r.process != nil && r.leader.holder == r.process && r.reachesAPI() {
		r.leader.holder = nil
	}
	r.kill()
}

func (r *replica) running() *process { return r.process }

func (r *replica) fenced() bool { return r.clock.elapsed-r.renewed > renewDeadline }

func (r *replica) campaign() {
	lease, now := &r.leader, r.clock.elapsed
	switch {
	case r.core != nil && r.fenced():
		r.stop()
		r.start()
	case r.reachesAPI() && (lease.holder == nil || lease.holder == r.process || now-lease.renewed > leaseDuration):
		lease.holder, lease.renewed, r.renewed = r.process, now, now
		if r.core == nil {
			r.lead()
		}
	}
}

// lead begins a term.
func (r *replica) lead() {
	settings := r.settings
	settings.Log = r.logger()
	term, err := core.New(settings)
	if err != nil {
		r.must(err)
		return
	}
	changes := watchAsController(r.process)
	r.core, r.turn = term, func() {
		in := changes()
		tamperWith(r.tamper.onChanges, &in)
		out := term.Step(r.clock.now(), in)
		tamperWith(r.tamper.onOutput, &out)
		r.carryOut(out)
	}
	r.wake()
}

func (r *replica) carryOut(out agenda.Output) {
	p, term := r.process, r.core
	for _, w := range out.Writes {
		done := func(written object, err error) {
			term.Wrote(p.clock.now(), w, runtime.Object(written), err)
			p.wake()
		}
		if r.fenced() {
			p.after(time.Millisecond, func() { done(nil, errors.New("the leader's Lease was not renewed in time")) })
		} else {
			p.request(func() (object, error) { return p.api.serve(w) }, done)
		}
	}
	for _, call := range out.Calls {
		p.after(cloudTime, func() {
			term.Called(p.clock.now(), call, call.Run(context.Background(), p.cloud))
			p.wake()
		})
	}
	for _, e := range out.Events {
		p.events = append(p.events, []string{"Service " + short(keyOf(e.Service)), e.Type, e.Reason, e.Message})
	}
	p.wakeAt(out.WakeAt)
}

func (s *apiServer) serve(w *agenda.Write) (object, error) {
	o := w.Object.(object)
	switch w.Verb {
	case agenda.Create:
		written, err := s.create(o)
		if kindOf(o) == "Event" && apierrors.IsAlreadyExists(err) {
			return o, nil
		}
		return written, err
	case agenda.Update, agenda.UpdateStatus:
		return s.update(o, w.Verb == agenda.UpdateStatus)
	case agenda.Patch, agenda.PatchStatus:
		return s.patch(kindOf(o), keyOf(o), w.Patch, w.Verb == agenda.PatchStatus)
	case agenda.Delete:
		return nil, s.delete(o)
	}
	return nil, fmt.Errorf("no verb is named %q", w.Verb)
}

// watchAsController returns what drains the controller's watches.
func watchAsController(p *process) func() source.Changes {
	stored := watch(p, "Secret", named[*corev1.Secret](config.StoredSecret))
	namespaces := watch(p, "Namespace", whole[*corev1.Namespace])
	nodes := watch(p, "Node", clusterview.SlimNode)
	endpoints := watch(p, "EndpointSlice", clusterview.SlimSlice)
	services := watch(p, "Service", func(s *corev1.Service) (*source.WatchedService, bool) { return source.SlimService(s, p.settings.Class) })
	balancers := watch(p, "LoadBalancer", whole[*v1beta1.LoadBalancer])
	speakers := watch(p, "Speaker", whole[*v1beta1.Speaker])
	leases := watch(p, "Lease", whole[*coordinationv1.Lease])
	probes := watch(p, "AddressProbe", whole[*v1beta1.AddressProbe])
	objects := watchConfig(p)
	statuses := map[string]*feed[*unstructured.Unstructured]{}
	for _, kind := range configKinds {
		statuses[kind] = watch(p, kind, whole[*unstructured.Unstructured])
	}
	return func() source.Changes {
		changes := source.Changes{
			Config: objects(), StoredConfig: stored.drain(), Namespaces: namespaces.drain(), Nodes: nodes.drain(), Slices: endpoints.drain(),
			Services: services.drain(), LoadBalancers: balancers.drain(), Speakers: speakers.drain(), Leases: leases.drain(), Probes: probes.drain(),
			ConfigStatus: map[string]map[key]*unstructured.Unstructured{},
		}
		for kind, feed := range statuses {
			if drained := feed.drain(); drained != nil {
				changes.ConfigStatus[kind] = drained
			}
		}
		return changes
	}
}

// watchConfig returns what gives the configuration objects, as a new pointer after each change.
func watchConfig(p *process) func() *config.Objects {
	var feeds []*feed[*unstructured.Unstructured]
	for _, kind := range configKinds {
		for _, kind := range []string{kind, kind + metalLB} {
			feeds = append(feeds, watch(p, kind, func(o *unstructured.Unstructured) (*unstructured.Unstructured, bool) {
				delete(o.Object, "status")
				o.SetResourceVersion("")
				return o, o.GetNamespace() == kinds[kind].namespace
			}))
		}
	}
	secrets := watch(p, "Secret", func(s *corev1.Secret) (string, bool) { return string(s.Data["password"]), s.Data["password"] != nil })
	items, passwords := map[string]*unstructured.Unstructured{}, map[key]string{}
	var latest *config.Objects
	return func() *config.Objects {
		changed := latest == nil
		for i, feed := range feeds {
			for k, o := range feed.drain() {
				name := fmt.Sprintf("%02d %s", i, k.Name)
				changed = changed || !reflect.DeepEqual(items[name], o)
				if items[name] = o; o == nil {
					delete(items, name)
				}
			}
		}
		for k, password := range secrets.drain() {
			passwords[k], changed = password, true
		}
		if !changed {
			return latest
		}
		known := maps.Clone(passwords)
		latest = &config.Objects{Password: func(namespace, name string) (string, error) {
			if password := known[key{Namespace: namespace, Name: name}]; password != "" {
				return password, nil
			}
			return "", fmt.Errorf("there is no Secret %s/%s", namespace, name)
		}}
		for _, name := range slices.Sorted(maps.Keys(items)) {
			latest.Items = append(latest.Items, items[name])
		}
		return latest
	}
}
