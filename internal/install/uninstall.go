package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
)

// CleanNodes runs the cleanup pod on each node that has had a speaker, and waits for those that are up.
// The pod of a node that is down stays, and runs when the node is back.
func (h Hook) CleanNodes(ctx context.Context, timeout time.Duration) error {
	run := nodeCleaning{Hook: h, awaited: map[string]bool{}, cleaned: map[string]bool{}, failures: map[string]string{}}
	var unfinished error
	err := wait.PollUntilContextTimeout(ctx, pollPeriod, timeout, true, func(ctx context.Context) (bool, error) {
		// Errors are retried too: Argo CD makes this hook's rights at the same moment as the hook.
		if err := run.step(ctx); ctx.Err() == nil {
			unfinished = err
		}
		return unfinished == nil && ctx.Err() == nil, nil
	})
	if err != nil {
		return errors.Join(fmt.Errorf("not every node was cleaned in %s. On each that is left, run \"lb-controller cleanup\" or reboot", timeout), unfinished)
	}
	return nil
}

type nodeCleaning struct {
	Hook
	// awaited has the nodes whose pod had yet to finish when this run saw it.
	awaited, cleaned map[string]bool
	// failures has each node's last, which says more than the attempt under way.
	failures map[string]string
}

// step returns nil once there is nothing left to wait for.
func (c nodeCleaning) step(ctx context.Context) error {
	speakers, err := c.Client.DaemonSets(c.Client.Namespace).Get(ctx, speakerName, metav1.GetOptions{})
	switch {
	case err == nil && speakers.DeletionTimestamp == nil:
		// As after "helm template | kubectl apply", which makes hooks along with the rest.
		c.say("lb-controller is still installed, so its rules stay.")
		return nil
	case err != nil && !apierrors.IsNotFound(err):
		return err
	}
	nodes, err := c.nodesWithRules(ctx)
	if err != nil {
		return err
	}
	pods, err := c.Client.CoreV1().Pods(c.Client.Namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(c.CleanupPod.Labels)})
	if err != nil {
		return err
	}
	podOn := map[string]*corev1.Pod{}
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil {
			podOn[pod.Spec.NodeName] = &pod
		}
	}

	var unfinished []error
	var done, down []string
	for _, node := range nodes {
		state, err := c.advance(ctx, node.Name, podOn[node.Name])
		switch {
		case err != nil:
			unfinished = append(unfinished, fmt.Errorf("%s: %w", node.Name, err))
		case c.cleaned[node.Name]:
			done = append(done, node.Name)
		case isReady(&node):
			unfinished = append(unfinished, fmt.Errorf("%s: %s", node.Name, cmp.Or(c.failures[node.Name], state)))
		default:
			down = append(down, node.Name)
		}
	}
	if len(unfinished) > 0 {
		return errors.Join(unfinished...)
	}
	c.say("Nodes cleaned: %d.", len(done))
	if len(down) > 0 {
		c.say("Not Ready: %s. A pod in %s waits to clean each when it is back.", strings.Join(down, ", "), c.Client.Namespace)
	}
	return nil
}

// nodesWithRules goes by the Speaker objects, which outlast the install and a narrowed nodeSelector.
func (c nodeCleaning) nodesWithRules(ctx context.Context) ([]corev1.Node, error) {
	nodes, err := c.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	reports, err := c.Client.Speakers.List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) { // The CRDs were deleted first.
		return slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool { return node.Labels[corev1.LabelOSStable] != "linux" }), nil
	}
	if err != nil {
		return nil, err
	}
	reported := map[string]bool{}
	for _, report := range reports.Items {
		reported[report.Name] = true
	}
	return slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool { return !reported[node.Name] }), nil
}

// advance takes one node a step further, and says where it stands. pod is its cleanup pod, or nil.
func (c nodeCleaning) advance(ctx context.Context, node string, pod *corev1.Pod) (state string, err error) {
	pods := c.Client.CoreV1().Pods(c.Client.Namespace)
	switch {
	case c.cleaned[node]:
		return "", nil
	case pod == nil:
		pod = c.CleanupPod.DeepCopy()
		pod.Spec.NodeName = node
		_, err = pods.Create(ctx, pod, metav1.CreateOptions{})
	case pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed:
		// A pod that failed is made anew. So is one that an earlier uninstall left.
		err = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})
		if pod.Status.Phase == corev1.PodFailed {
			c.failures[node] = describe(pod)
		} else {
			c.cleaned[node] = c.awaited[node]
		}
		return describe(pod), err
	}
	c.awaited[node] = true
	return describe(pod), err
}

func describe(pod *corev1.Pod) string {
	state := fmt.Sprintf("its cleanup pod is %s %s", cmp.Or(pod.Status.Phase, corev1.PodPending), pod.Status.Message)
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			state += waiting.Reason + " "
		}
		if ended := container.State.Terminated; ended != nil {
			state += ended.Message
		}
	}
	return strings.TrimSpace(state)
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
