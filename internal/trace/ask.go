package trace

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/kube"
)

const (
	pollEvery = 50 * time.Millisecond
	// speakerPatience is how long a speaker has to take a question up.
	speakerPatience = 2500 * time.Millisecond
	writesAtOnce    = 32
)

// speakers has the Lease of each node whose speaker runs.
type speakers map[string]metav1.OwnerReference

func readSpeakers(ctx context.Context, client *kube.Client, home string) (speakers, error) {
	leases, err := client.Leases(home).List(ctx, metav1.ListOptions{LabelSelector: kube.SpeakerLeaseLabel})
	if err != nil {
		return nil, fmt.Errorf("finding the speakers: %w", err)
	}
	all := speakers{}
	for _, lease := range leases.Items {
		all[strings.TrimPrefix(lease.Name, v1beta1.SpeakerLeasePrefix)] = metav1.OwnerReference{
			APIVersion: "coordination.k8s.io/v1", Kind: "Lease", Name: lease.Name, UID: lease.UID,
		}
	}
	return all, nil
}

func (s speakers) runsOn(node string) bool { return s[node].Name != "" }

// reports are the nodes' answers so far.
type reports map[string]v1beta1.TraceStatus

// inquiry is the Traces that one command makes together.
type inquiry struct {
	traces   kube.Traces
	speakers speakers
	run      string
	names    []string
	reports  reports
}

func newInquiry(traces kube.Traces, speakers speakers) *inquiry {
	return &inquiry{traces: traces, speakers: speakers, run: strings.ToLower(rand.Text()[:12])}
}

// ask makes a Trace for each node. It is owned by the speaker's Lease, so it goes even if both the command and the speaker die.
func (q *inquiry) ask(ctx context.Context, spec v1beta1.TraceSpec, nodes ...string) error {
	var writes errgroup.Group
	writes.SetLimit(writesAtOnce)
	for _, spec.Node = range nodes {
		trace := &v1beta1.Trace{Spec: spec, ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprint(q.run, "-", len(q.names)), OwnerReferences: []metav1.OwnerReference{q.speakers[spec.Node]},
			Labels: map[string]string{v1beta1.LabelTraceRun: q.run, v1beta1.LabelTraceNode: kube.TraceNodeLabel(spec.Node)},
		}}
		q.names = append(q.names, trace.Name)
		writes.Go(func() error {
			_, err := q.traces.Create(ctx, trace, metav1.CreateOptions{})
			return err
		})
	}
	switch err := writes.Wait(); {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("the cluster has no Traces; install this release's CRDs: %w", err)
	case err != nil:
		return fmt.Errorf("asking the nodes: %w", err)
	}
	return nil
}

// await reads the answers until they are enough, or for a while.
func (q *inquiry) await(ctx context.Context, patience time.Duration, enough func(reports) bool) error {
	for deadline := time.Now().Add(patience); ; {
		list, err := q.traces.List(ctx, metav1.ListOptions{LabelSelector: v1beta1.LabelTraceRun + "=" + q.run})
		if err != nil {
			return fmt.Errorf("reading the nodes' answers: %w", err)
		}
		q.reports = reports{}
		for _, trace := range list.Items {
			if trace.Status.Phase != "" {
				q.reports[trace.Spec.Node] = trace.Status
			}
		}
		if enough(q.reports) || time.Now().After(deadline) {
			return nil
		}
		time.Sleep(pollEvery)
	}
}

func (q *inquiry) awaitAll(ctx context.Context) error {
	return q.await(ctx, speakerPatience, func(r reports) bool { return len(r) == len(q.names) })
}

// end deletes the Traces, even after an interrupt.
func (q *inquiry) end(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 700*time.Millisecond)
	defer cancel()
	var writes errgroup.Group
	writes.SetLimit(writesAtOnce)
	for _, name := range q.names {
		writes.Go(func() error { return q.traces.Delete(ctx, name, metav1.DeleteOptions{}) })
	}
	_ = writes.Wait() // The speakers delete what is left.
}
