package core

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/planner"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

type tester interface {
	Helper()
	Errorf(string, ...any)
	Fatalf(string, ...any)
}

// fixture is a Core whose test chooses the order of events. A write of a LoadBalancer waits until the test
// lets it through, one of an AddressProbe succeeds, and all others lose a race.
type fixture struct {
	*Core
	t       tester
	now     time.Time
	version int
	changes source.Changes
	objects []*unstructured.Unstructured
	created map[string]metav1.Time
	waiting map[string]*agenda.Write
	stored  map[string]*v1beta1.LoadBalancer
	probe   *v1beta1.AddressProbe
}

var theNode = agenda.Key{Name: "node"}

// newFixture has one pool of these addresses, announced by ARP, and one node whose speaker is yet to start.
func newFixture(t tester, addresses string) *fixture {
	t.Helper()
	c, err := New(source.Settings{Log: slog.New(slog.DiscardHandler), Matrix: capabilities.Builtin(), DefaultForwarding: capabilities.NAT})
	f := &fixture{
		Core: c, t: t, now: time.Unix(1000, 0),
		created: map[string]metav1.Time{}, waiting: map[string]*agenda.Write{}, stored: map[string]*v1beta1.LoadBalancer{},
	}
	f.must(err)
	f.forgetChanges()
	f.changes.Nodes[theNode] = &cluster.Node{Name: "node"}
	f.configure(config.KindPool, "lan", "addresses: ["+addresses+"]")
	f.configure(config.KindLayer2, "lan", "")
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatalf("%v", err)
	}
}

func (f *fixture) forgetChanges() {
	f.changes = source.Changes{
		Nodes: map[agenda.Key]*cluster.Node{}, Services: map[agenda.Key]*source.WatchedService{}, LoadBalancers: map[agenda.Key]*v1beta1.LoadBalancer{},
	}
}

func (f *fixture) nextVersion() string {
	f.version++
	return strconv.Itoa(f.version)
}

func (f *fixture) configure(kind, name, spec string) {
	object := &unstructured.Unstructured{}
	f.must(yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: lb-controller.dev/v1beta1, kind: %s, metadata: {name: %s}, spec: {%s}}", kind, name, spec), object))
	f.objects = append(f.objects, object)
	f.changes.Config = &config.Objects{Items: f.objects}
}

// apply creates or replaces a Service, which the test may edit until the next step. One that is created later is younger.
func (f *fixture) apply(name string, port int, metadata string, status ...string) *corev1.Service {
	f.t.Helper()
	s := &corev1.Service{}
	f.must(yaml.UnmarshalStrict(fmt.Appendf(nil, "{metadata: {%s}, spec: {type: LoadBalancer, ipFamilies: [IPv4], ports: [{port: %d}]}}", metadata, port), s))
	s.Namespace, s.Name, s.UID, s.ResourceVersion = "default", name, types.UID(name), f.nextVersion()
	for _, ip := range status {
		s.Status.LoadBalancer.Ingress = append(s.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: ip})
	}
	if _, exists := f.created[name]; !exists {
		f.created[name] = metav1.NewTime(time.Unix(int64(f.version), 0))
	}
	s.CreationTimestamp = f.created[name]
	f.changes.Services[keyOf(name)], _ = source.SlimService(s, "")
	return s
}

func keyOf(name string) agenda.Key { return agenda.Key{Namespace: "default", Name: name} }

func (f *fixture) entry(name string) *planner.Entry { return f.planner.Entry(keyOf(name)) }

// step hands over the changes, and goes on until the core rests. The first lasts until the core has stopped waiting for speakers.
func (f *fixture) step() {
	if f.agenda.Starting {
		defer f.wait(2 * time.Second)
	}
	for busy := true; busy; {
		out := f.Step(f.now, f.changes)
		f.forgetChanges()
		busy = len(out.Writes) > 0
		for _, w := range out.Writes {
			switch object := w.Object.(type) {
			case *v1beta1.LoadBalancer:
				f.waiting[object.Name] = w
			case *v1beta1.AddressProbe:
				f.probe = object.DeepCopy()
				f.probe.ResourceVersion, f.probe.Generation = f.nextVersion(), object.Generation+1
				f.Wrote(f.now, w, f.probe, nil)
			default:
				f.Wrote(f.now, w, nil, apierrors.NewConflict(corev1.Resource("test"), "", nil))
			}
		}
	}
}

func (f *fixture) wait(d time.Duration) {
	f.now = f.now.Add(d)
	f.step()
}

// store lets through, one after the other, the writes of these Services' LoadBalancers.
func (f *fixture) store(names ...string) {
	f.t.Helper()
	f.step()
	for _, name := range names {
		for w := f.waiting["default."+name]; w != nil; w = f.waiting["default."+name] {
			delete(f.waiting, "default."+name)
			if delete(f.stored, name); w.Verb != agenda.Delete {
				text, err := json.Marshal(w.Object)
				lb := &v1beta1.LoadBalancer{}
				f.must(err)
				f.must(json.Unmarshal(text, lb))
				if lb.ResourceVersion, lb.CreationTimestamp, f.stored[name] = f.nextVersion(), f.created[name], lb; w.Verb != agenda.UpdateStatus {
					lb.Generation++
				}
			}
			f.Wrote(f.now, w, f.stored[name], nil)
			f.step()
		}
	}
}

// restore gives a new term the LoadBalancers that an earlier one stored.
func (f *fixture) restore(earlier *fixture) {
	f.version += earlier.version
	for _, lb := range earlier.stored {
		f.changes.LoadBalancers[agenda.Key{Name: lb.Name}] = lb
	}
}

func (f *fixture) startSpeaker(subnet string) {
	f.changes.Leases = map[agenda.Key]*coordinationv1.Lease{{Name: "speaker-node"}: {Spec: coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(3600))}}}
	f.changes.Speakers = map[agenda.Key]*v1beta1.Speaker{theNode: {Status: v1beta1.SpeakerStatus{Interfaces: []v1beta1.Interface{{Name: "eth0", Subnets: []string{subnet}}}}}}
	f.step()
}

func (f *fixture) has(name, address string) {
	f.t.Helper()
	if e := f.entry(name); e.Plan == nil || !slices.Equal(printable.Strings(e.Plan.Addresses), []string{address}) {
		f.t.Errorf("%s should have %s, but has %+v: %+v", name, address, e.Plan, e.Allocated)
	}
}

func asksFor(address string) string {
	return fmt.Sprintf("annotations: {metallb.io/loadBalancerIPs: %s}", address)
}
