package trace

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/kube"
)

const (
	// timeLimit leaves a command time to start and to clean up within ten seconds.
	timeLimit = 9 * time.Second
	// entryPatience covers the entry node's own wait for an answer, and lastReports the other nodes' writes.
	entryPatience = 4500 * time.Millisecond
	lastReports   = 1200 * time.Millisecond
)

// Follow sends one probe to a Service. An error means that it could not find out.
func Follow(ctx context.Context, client *kube.Client, key kube.Key, request Request) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	result := Result{Service: key.String(), Client: request.Client.String(), Port: request.portText()}
	c := &checks{Request: request, result: &result}
	if err := c.read(ctx, client, key); err != nil || !c.run() {
		return result, err
	}
	if result.EntryNode = c.Node; !c.speakers.runsOn(c.Node) {
		result.fail(stepEntryNode, c.Node, fmt.Sprintf("No speaker runs on %s.", c.Node), "Check the node's name, and its speaker's pod.")
		return result, nil
	}
	for _, offset := range rand.Perm(dataplane.ProbePorts.Len()) {
		probe := &v1beta1.Probe{
			Protocol: string(c.Protocol), Client: result.Client, ClientPort: dataplane.ProbePorts.First + uint16(offset),
			Address: result.Address, Port: c.Port, Token: 1 + rand.Int32N(math.MaxInt32),
		}
		q := newInquiry(client.Traces(c.subject.Home), c.speakers)
		outcome, err := c.send(ctx, q, probe)
		q.end(ctx)
		if err != nil || !q.reports.anyIn(v1beta1.TracePortInUse) {
			return outcome, err
		}
	}
	return result, fmt.Errorf("%s has flows from all of the ports %s, which probes are sent from; trace another address", c.Client, dataplane.ProbePorts)
}

func (c *checks) read(ctx context.Context, client *kube.Client, key kube.Key) error {
	svc, err := client.CoreV1().Services(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no Service %s; name it as NAMESPACE/NAME, or with -n", key)
	} else if err != nil {
		return err
	}
	c.conditions = svc.Status.Conditions
	c.subject, err = ReadSubject(ctx, client, balancer.NameOf(key))
	if apierrors.IsForbidden(err) && client.Namespace == "" {
		return fmt.Errorf("%w; if your rights are in the controller's namespace alone, name it with --controller-namespace", err)
	} else if err != nil || c.subject == nil {
		return err
	}
	// From the API server's cache, which is quick in a large cluster too.
	if nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"}); err == nil {
		c.nodes = map[string]*cluster.Node{}
		for i, node := range nodes.Items {
			c.nodes[node.Name], _ = cluster.SlimNode(&nodes.Items[i])
		}
	}
	c.speakers, err = readSpeakers(ctx, client, c.subject.Home)
	return err
}

func (r reports) anyIn(phase v1beta1.TracePhase) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(r)), func(status v1beta1.TraceStatus) bool { return status.Phase == phase })
}

// send has the pods' nodes watch, and only then the entry node send.
func (c *checks) send(ctx context.Context, q *inquiry, probe *v1beta1.Probe) (Result, error) {
	result, spec := *c.result, v1beta1.TraceSpec{LoadBalancer: c.subject.Name, Probe: probe}
	// With the Local policy too: a client that has a pod keeps it when its entry node changes.
	watchers := podNodes(c.subject.Endpoints(c.Client))
	// An answer may return through the node that announces.
	if announcer := c.subject.Status.Node; c.subject.Direct() && !slices.Contains(watchers, announcer) {
		watchers = append(watchers, announcer)
	}
	watchers = slices.DeleteFunc(watchers, func(node string) bool { return node == c.Node || !c.speakers.runsOn(node) })
	if err := q.ask(ctx, spec, watchers...); err != nil {
		return result, err
	}
	if err := q.awaitAll(ctx); err != nil || q.reports.anyIn(v1beta1.TracePortInUse) {
		return result, err
	}
	for _, node := range watchers {
		if status := q.reports[node]; status.Phase == v1beta1.TraceFailed {
			result.fail(stepEntryNode, node, fmt.Sprintf("No probe was sent, since %s cannot watch for it: %s.", node, status.Message), "")
			return result, nil
		}
	}
	spec.Send = true
	if err := q.ask(ctx, spec, c.Node); err != nil {
		return result, err
	}
	ended := func(r reports) bool { return r[c.Node].Phase != "" && r[c.Node].Phase != v1beta1.TraceWatching }
	final := func(r reports) bool { return judge(result, c.Request, c.subject, r).final }
	// After a drop there is no answer to wait for. After an answer the entry node has yet to hang up.
	err := q.await(ctx, entryPatience, func(r reports) bool {
		v := judge(result, c.Request, c.subject, r)
		return ended(r) || v.final && !v.GotThrough && v.saw("", v1beta1.PacketProbe, v1beta1.PointDropped)
	})
	switch status := q.reports[c.Node]; {
	case err != nil || status.Phase == v1beta1.TracePortInUse:
		return result, err
	case status.Phase == "":
		result.fail(stepEntryNode, c.Node, fmt.Sprintf("The speaker on %s does not answer.", c.Node), "Check that the node is up, and that its speaker runs, is of this release and reaches the API server.")
		return result, nil
	case status.Phase == v1beta1.TraceFailed:
		result.fail(stepEntryNode, c.Node, fmt.Sprintf("%s sent no probe: %s.", c.Node, status.Message), "")
		return result, nil
	}
	err = q.await(ctx, lastReports, final)
	return judge(result, c.Request, c.subject, q.reports).Result, err
}
