// Package source keeps what the controller has seen of the cluster, and marks the Services that a change concerns.
package source

import (
	"log/slog"
	"net/netip"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

// Settings are the inputs that never change. Log and Matrix are required.
type Settings struct {
	Log *slog.Logger
	// Namespace is the controller's, and APIServer the address at which it reaches that, if it knows one.
	Namespace string
	APIServer netip.Addr
	// Class narrows the Services served to one loadBalancerClass.
	Class string
	// MetalLBNamespace is where metallb.io objects are read, or empty for nowhere.
	MetalLBNamespace string
	// TakeOverMetalLB uses those objects even where MetalLB seems to run beside us.
	TakeOverMetalLB   bool
	DefaultForwarding capabilities.Forwarding
	// Matrix holds the provider's profiles.
	Matrix capabilities.Matrix
	// Provider is a cloud, or nil for bare metal.
	Provider providers.Provider
	// NodePortRange is the cluster's, 30000-32767 by default.
	NodePortRange ports.Range
	// CloudNodePorts is where a remapping cloud's node ports are picked, 11000-29999 by default.
	CloudNodePorts ports.Range
}

// Changes are the objects that have changed, each at its latest. A nil object was deleted.
type Changes struct {
	// Config is nil, or the same pointer as before, when unchanged.
	Config *config.Objects
	// ConfigStatus has our configuration objects once more, by kind, for the sake of their status.
	ConfigStatus  map[string]map[agenda.Key]*unstructured.Unstructured
	StoredConfig  map[agenda.Key]*corev1.Secret
	Namespaces    map[agenda.Key]*corev1.Namespace
	Nodes         map[agenda.Key]*cluster.Node
	Slices        map[agenda.Key]*cluster.Slice
	Services      map[agenda.Key]*WatchedService
	LoadBalancers map[agenda.Key]*v1beta1.LoadBalancer
	Speakers      map[agenda.Key]*v1beta1.Speaker
	Leases        map[agenda.Key]*coordinationv1.Lease
	Probes        map[agenda.Key]*v1beta1.AddressProbe
}

// WatchedService is one of ours, or else what another controller gave it.
type WatchedService struct {
	ours  *corev1.Service
	other Other
}

// Other is all that is kept of a load balancer Service that we do not serve.
type Other struct {
	Addresses []netip.Addr
	ByMetalLB bool
}

// SlimService keeps our Services, those that were ours and still carry our marks, and others' addresses.
// It takes s over, and returns false if nothing of it matters.
func SlimService(s *corev1.Service, class string) (*WatchedService, bool) {
	marked := meta.FindStatusCondition(s.Status.Conditions, v1beta1.ConditionAnnounced) != nil || slices.Contains(s.Finalizers, service.Finalizer)
	if service.Ours(s, class) || (marked && s.Spec.Type != corev1.ServiceTypeLoadBalancer) {
		return &WatchedService{ours: trim(s)}, true
	}
	if other := otherOf(s); len(other.Addresses) > 0 {
		return &WatchedService{other: other}, true
	}
	return nil, false
}

func otherOf(s *corev1.Service) Other {
	return Other{service.StatusAddresses(s), s.Annotations["metallb.io/ip-allocated-from-pool"]+s.Annotations["metallb.universe.tf/ip-allocated-from-pool"] != ""}
}

// trim drops the bulk of a Service. It is only ever patched, so nothing is lost.
func trim(s *corev1.Service) *corev1.Service {
	s.ManagedFields = nil
	if len(service.DroppedPorts(s)) == 0 {
		delete(s.Annotations, corev1.LastAppliedConfigAnnotation)
	}
	return s
}

// Newer keeps a watch event from undoing what a write's response has told us since.
func Newer(a, b metav1.Object) bool {
	order, err := resourceversion.CompareResourceVersion(a.GetResourceVersion(), b.GetResourceVersion())
	return err != nil || order > 0
}
