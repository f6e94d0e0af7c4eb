package kube

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
)

// These stand in for client-go's clientset, which links every API of Kubernetes and so doubles the binary.

// CoreV1 is the API group of that name.
type CoreV1 struct{ api rest.Interface }

// Services are those of a namespace, or of all for "". So it is with the other kinds.
func (g CoreV1) Services(namespace string) *gentype.ClientWithList[*corev1.Service, *corev1.ServiceList] {
	return typed[corev1.Service, corev1.ServiceList]("services", g.api, namespace)
}

// Pods reaches Pods.
func (g CoreV1) Pods(namespace string) *gentype.ClientWithList[*corev1.Pod, *corev1.PodList] {
	return typed[corev1.Pod, corev1.PodList]("pods", g.api, namespace)
}

// Secrets reaches Secrets.
func (g CoreV1) Secrets(namespace string) *gentype.ClientWithList[*corev1.Secret, *corev1.SecretList] {
	return typed[corev1.Secret, corev1.SecretList]("secrets", g.api, namespace)
}

// Events reaches Events.
func (g CoreV1) Events(namespace string) *gentype.ClientWithList[*corev1.Event, *corev1.EventList] {
	return typed[corev1.Event, corev1.EventList]("events", g.api, namespace)
}

// Nodes reaches Nodes.
func (g CoreV1) Nodes() *gentype.ClientWithList[*corev1.Node, *corev1.NodeList] {
	return typed[corev1.Node, corev1.NodeList]("nodes", g.api, "")
}

// Namespaces reaches Namespaces.
func (g CoreV1) Namespaces() *gentype.ClientWithList[*corev1.Namespace, *corev1.NamespaceList] {
	return typed[corev1.Namespace, corev1.NamespaceList]("namespaces", g.api, "")
}

// CoreV1 reaches that API group.
func (c *Client) CoreV1() CoreV1 { return CoreV1{c.core} }

// Leases reaches Leases.
func (c *Client) Leases(namespace string) *gentype.ClientWithList[*coordinationv1.Lease, *coordinationv1.LeaseList] {
	return typed[coordinationv1.Lease, coordinationv1.LeaseList]("leases", c.coordination, namespace)
}

// EndpointSlices reaches EndpointSlices.
func (c *Client) EndpointSlices(namespace string) *gentype.ClientWithList[*discoveryv1.EndpointSlice, *discoveryv1.EndpointSliceList] {
	return typed[discoveryv1.EndpointSlice, discoveryv1.EndpointSliceList]("endpointslices", c.discovery, namespace)
}

// Deployments reaches Deployments.
func (c *Client) Deployments(namespace string) *gentype.ClientWithList[*appsv1.Deployment, *appsv1.DeploymentList] {
	return typed[appsv1.Deployment, appsv1.DeploymentList]("deployments", c.apps, namespace)
}

// DaemonSets reaches DaemonSets.
func (c *Client) DaemonSets(namespace string) *gentype.ClientWithList[*appsv1.DaemonSet, *appsv1.DaemonSetList] {
	return typed[appsv1.DaemonSet, appsv1.DaemonSetList]("daemonsets", c.apps, namespace)
}

// Recorder writes Events in the background, until ctx ends.
func (c *Client) Recorder(ctx context.Context, component string) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(eventSink{ctx, c.CoreV1()})
	return broadcaster.NewRecorder(scheme, corev1.EventSource{Component: component})
}

type eventSink struct {
	ctx context.Context
	CoreV1
}

func (s eventSink) Create(e *corev1.Event) (*corev1.Event, error) {
	return s.Events(e.Namespace).Create(s.ctx, e, metav1.CreateOptions{})
}

func (s eventSink) Update(e *corev1.Event) (*corev1.Event, error) {
	return s.Events(e.Namespace).Update(s.ctx, e, metav1.UpdateOptions{})
}

func (s eventSink) Patch(e *corev1.Event, patch []byte) (*corev1.Event, error) {
	return s.Events(e.Namespace).Patch(s.ctx, e.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
}
