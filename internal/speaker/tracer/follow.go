package tracer

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/speaker/probe"
	"github.com/lb-controller/lb-controller/internal/trace"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

const (
	// answerPatience is how long the entry node waits for an answer or an error.
	answerPatience = 1200 * time.Millisecond
	// gatherFor lets the sightings of one packet go into one write.
	gatherFor = 20 * time.Millisecond
)

var errTooMany = fmt.Errorf("too many probes: a node's rate limit is %d a second; try again in a moment", probesPerSecond)

// follow watches for a probe, sends it if asked to, and reports until ctx ends.
func (t *Tracer) follow(ctx context.Context, object *v1beta1.Trace) error {
	patient, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if t.limiter.Wait(patient) != nil {
		return errTooMany
	}
	p, route, err := t.admit(ctx, object)
	if err != nil {
		return err
	}
	watch, err := t.Guard.Start(p, route)
	if err != nil {
		return err
	}
	defer watch.Close()
	status := v1beta1.TraceStatus{Phase: v1beta1.TraceWatching}
	for _, pod := range t.Probing(object.Spec.LoadBalancer) {
		status.Refusing = append(status.Refusing, pod.String())
	}
	// The write comes first, so that a speaker which restarts does not send again.
	if err := t.report(ctx, object, status); err != nil {
		return err
	}
	var timeUp <-chan time.Time
	if object.Spec.Send {
		t.Log.Info("sending a probe", "loadBalancer", object.Spec.LoadBalancer, "protocol", p.Protocol, "from", p.From, "to", p.To)
		if err := watch.Send(); err != nil {
			return err
		}
		timeUp = time.After(answerPatience)
	}
	for {
		ended := false
		select {
		case <-ctx.Done():
			return nil
		case <-timeUp:
			ended = true
		case <-watch.Changed():
			time.Sleep(gatherFor)
			ended = timeUp != nil && watch.Ended()
		}
		if ended {
			timeUp, status.Phase = nil, v1beta1.TraceDone
			if err := watch.HangUp(); err != nil {
				return err
			}
		}
		status.Sightings, status.Obstacle = watch.Sightings(), watch.Obstacle()
		if err := t.report(ctx, object, status); err != nil {
			return err
		}
	}
}

// admit reads the Service for itself, since anyone who may create a Trace can write anything into it.
func (t *Tracer) admit(ctx context.Context, object *v1beta1.Trace) (probe.Probe, probe.Route, error) {
	subject, err := trace.ReadSubject(ctx, t.Client, object.Spec.LoadBalancer)
	if err != nil || subject == nil {
		return probe.Probe{}, probe.Route{}, errors.Join(err, fmt.Errorf("the plan %q was not found", object.Spec.LoadBalancer))
	}
	watching := []string{t.Node}
	var self *cluster.Node
	if object.Spec.Send {
		nodes, err := t.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + t.Node})
		if err != nil {
			return probe.Probe{}, probe.Route{}, err
		}
		if len(nodes.Items) > 0 {
			self, _ = cluster.SlimNode(&nodes.Items[0])
		}
		others, err := t.traces.List(ctx, metav1.ListOptions{LabelSelector: v1beta1.LabelTraceRun + "=" + object.Labels[v1beta1.LabelTraceRun]})
		if err != nil {
			return probe.Probe{}, probe.Route{}, err
		}
		for _, other := range others.Items {
			if other.Status.Phase == v1beta1.TraceWatching && other.Spec.LoadBalancer == subject.Name && other.Spec.Probe != nil && *other.Spec.Probe == *object.Spec.Probe {
				watching = append(watching, other.Spec.Node)
			}
		}
	}
	return aim(object.Spec, subject, self, watching)
}

// aim checks a probe against the Service, and works out where it may go. watching are the nodes that guard its answer.
func aim(spec v1beta1.TraceSpec, s *trace.Subject, self *cluster.Node, watching []string) (p probe.Probe, route probe.Route, err error) {
	asked := spec.Probe
	client, _ := netip.ParseAddr(asked.Client)
	address, _ := netip.ParseAddr(asked.Address)
	listener, listens := s.Listener(ports.Protocol(asked.Protocol), asked.Port)
	switch {
	case !client.IsGlobalUnicast() || client.Is4In6() || client.Zone() != "":
		return p, route, fmt.Errorf("%q is no client's address", asked.Client)
	case !address.IsValid() || address.Is4() != client.Is4() || spec.Send && !slices.Contains(s.AddressesOn(self), address):
		return p, route, fmt.Errorf("%q is not an address of the Service in the client's family", asked.Address)
	case !listens:
		return p, route, fmt.Errorf("the Service has no listener on port %d of %s", asked.Port, asked.Protocol)
	}
	port := asked.Port
	if s.Delivery == v1beta1.DeliveryNodePorts {
		port = listener.NodePort + (port - listener.First)
	}
	p = probe.Probe{
		Protocol: ports.Protocol(asked.Protocol), Token: uint32(asked.Token),
		From: netip.AddrPortFrom(client, asked.ClientPort), To: netip.AddrPortFrom(address, port),
	}
	route = probe.Route{PodPorts: s.PodPorts(listener, asked.Port), Direct: s.Direct(), Proxied: s.Proxied()}
	for _, e := range s.Endpoints(client) {
		switch {
		case e.Node == "":
		case spec.Send && s.Direct() && e.Usable() && !slices.Contains(watching, e.Node):
			return p, route, fmt.Errorf("%s has a pod of the Service, but no speaker there answers, so the pod's answer could leave the cluster; check that node and its speaker", e.Node)
		case e.Pod == "": // It may be outside the cluster.
		case e.Node == spec.Node:
			route.Local, route.Watched = append(route.Local, e.IP), append(route.Watched, e.IP)
		case slices.Contains(watching, e.Node):
			route.Watched = append(route.Watched, e.IP)
		default:
			route.Unwatched = append(route.Unwatched, e.IP)
		}
	}
	return p, route, nil
}
