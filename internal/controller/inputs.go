package controller

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/config/live"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/service"
)

// inputs are the watches that the loop drains.
type inputs struct {
	config        *live.Watcher
	storedConfig  *kube.Feed[*corev1.Secret]
	probes        *kube.Feed[*v1beta1.AddressProbe]
	namespaces    *kube.Feed[namespace]
	nodes         *kube.Feed[*cluster.Node]
	slices        *kube.Feed[*cluster.Slice]
	services      *kube.Feed[watchedService]
	loadBalancers *kube.Feed[*v1beta1.LoadBalancer]
	speakers      *kube.Feed[*v1beta1.SpeakerStatus]
	leases        *kube.Feed[lease]
}

type namespace struct {
	uid    types.UID
	labels map[string]string
}

func (c *controller) newInputs() inputs {
	client, all := c.Client, kube.Filter{}
	return inputs{
		config:       live.NewWatcher(client, c.MetalLBNamespace, c.wake, c.Log),
		storedConfig: client.SecretFeed(config.StoredSecret, c.wake),
		probes:       kube.NewFeed(client.AddressProbes, all, func(p *v1beta1.AddressProbe) (*v1beta1.AddressProbe, bool) { return p, true }, c.wake),
		namespaces: kube.NewFeed(client.CoreV1().Namespaces(), all, func(n *corev1.Namespace) (namespace, bool) {
			return namespace{n.UID, n.Labels}, true
		}, c.wake),
		nodes:    kube.NewFeed(client.CoreV1().Nodes(), all, cluster.SlimNode, c.wake),
		slices:   kube.NewFeed(client.DiscoveryV1().EndpointSlices(""), kube.Filter{Labels: cluster.SliceSelector}, cluster.SlimSlice, c.wake),
		services: kube.NewFeed(client.CoreV1().Services(""), all, c.slimService, c.wake),
		loadBalancers: kube.NewFeed(client.LoadBalancers, all, func(lb *v1beta1.LoadBalancer) (*v1beta1.LoadBalancer, bool) {
			lb.ManagedFields = nil
			return lb, lb.Name == kube.LoadBalancerName(serviceKey(lb))
		}, c.wake),
		speakers: kube.NewFeed(client.Speakers, all, func(s *v1beta1.Speaker) (*v1beta1.SpeakerStatus, bool) {
			report := s.Status
			return &report, true
		}, c.wake),
		leases: kube.NewFeed(client.CoordinationV1().Leases(client.Namespace), kube.Filter{Labels: kube.SpeakerLeaseLabel},
			func(l *coordinationv1.Lease) (lease, bool) { return slimLease(l), true }, c.wake),
	}
}

// watchedService is one of ours, or else what another controller gave it.
type watchedService struct {
	ours  *corev1.Service
	other otherService
}

// slimService keeps our Services, those that were ours and still carry our marks, and others' addresses.
func (c *controller) slimService(s *corev1.Service) (watchedService, bool) {
	marked := meta.FindStatusCondition(s.Status.Conditions, v1beta1.ConditionAnnounced) != nil || slices.Contains(s.Finalizers, finalizer)
	if service.Ours(s, c.Class) || (marked && s.Spec.Type != corev1.ServiceTypeLoadBalancer) {
		return watchedService{ours: trimService(s)}, true
	}
	other := slimOther(s)
	return watchedService{other: other}, len(other.addresses) > 0
}

// trimService drops the bulk of a Service. It is only ever patched, so nothing is lost.
func trimService(s *corev1.Service) *corev1.Service {
	s.ManagedFields = nil
	if len(service.DroppedPorts(s)) == 0 {
		delete(s.Annotations, corev1.LastAppliedConfigAnnotation)
	}
	return s
}

func serviceKey(lb *v1beta1.LoadBalancer) kube.Key {
	return kube.Key{Namespace: lb.Spec.Service.Namespace, Name: lb.Spec.Service.Name}
}

// awaitInputs starts the watches and waits for their first lists: a decision made
// on part of the picture could hand out an address that is in use.
func (c *controller) awaitInputs() bool {
	in := c.inputs
	watches := map[string]interface {
		Run(context.Context)
		Synced() bool
	}{
		"configuration": in.config, "secrets": in.storedConfig, "addressprobes": in.probes,
		"namespaces": in.namespaces, "nodes": in.nodes, "endpointslices": in.slices,
		"services": in.services, "loadbalancers": in.loadBalancers, "speakers": in.speakers, "leases": in.leases,
	}
	for _, watch := range watches {
		c.workers.Go(func() { watch.Run(c.ctx) })
	}
	slow := time.After(30 * time.Second)
	for len(watches) > 0 {
		select {
		case <-c.ctx.Done():
			return false
		case <-slow:
			c.Log.Warn("cannot list everything yet; check that the CRDs are installed and that RBAC allows it",
				"waiting", slices.Sorted(maps.Keys(watches)))
		case <-c.wake:
			for name, watch := range watches {
				if watch.Synced() {
					delete(watches, name)
				}
			}
		}
	}
	return true
}

// ingest applies what the watches have seen, and marks the entries that it concerns.
func (c *controller) ingest() {
	starting := c.config == nil
	c.ingestNamespaces()
	c.ingestNodes()
	c.ingestSpeakers(starting)
	var marked []kube.Key
	for key, change := range c.inputs.services.Drain() {
		s, other := change.Value.ours, change.Value.other
		if s != nil && service.Classless(s) && service.CloudFinalizer(s) != "" {
			marked = append(marked, key)
		} else {
			c.observeOther(key, other)
		}
		if s == nil && c.entries[key] == nil {
			continue
		}
		e := c.entry(key)
		if !starting && s != nil && (e.service == nil || !equality.Semantic.DeepEqual(e.service.Spec.Ports, s.Spec.Ports)) {
			e.slicesDueBy = time.Now().Add(sliceLag)
		}
		c.judged.evidenceChanged = c.judged.evidenceChanged || s != nil && e.plan == nil && (len(s.Status.LoadBalancer.Ingress) > 0 || len(c.entries) == 1)
		c.observeService(e, s)
	}
	c.ingestLoadBalancers(starting)
	// Whether one that a cloud has marked is ours depends on its stored plan.
	for _, key := range marked {
		if e := c.entries[key]; c.leftToCloud(e) {
			c.observeOther(key, slimOther(e.service))
		}
	}
	apiMoved := starting
	applySlices(&c.endpoints, c.inputs.slices.Drain(), func(key kube.Key) {
		if e := c.entries[key]; e != nil {
			e.slicesDueBy = time.Time{}
			c.replan(e)
		}
		apiMoved = apiMoved || key == apiService
	})
	c.judgeConfig()
	if apiMoved {
		c.occupyAPIServers()
	}
	c.ingestProbes()
}

func (c *controller) ingestNamespaces() {
	for key, change := range c.inputs.namespaces.Drain() {
		if change.Deleted {
			delete(c.namespaces, key.Name)
			continue
		}
		c.namespaces[key.Name] = change.Value
		for _, e := range c.entries {
			if e.key.Namespace == key.Name {
				c.replan(e)
			}
		}
	}
}

func (c *controller) ingestNodes() {
	changed := false
	for key, change := range c.inputs.nodes.Drain() {
		if change.Value.Equal(c.nodes[key.Name]) {
			continue
		}
		changed = true
		if c.nodes[key.Name] = change.Value; change.Deleted {
			delete(c.nodes, key.Name)
		}
	}
	if !changed {
		return
	}
	var addresses []netip.Addr
	for _, node := range c.nodes {
		addresses = append(append(addresses, node.Internal...), node.External...)
	}
	c.occupancyChanged(c.pools.SetNodeAddresses(addresses))
	c.nodesChanged()
}

// nodesChanged is for changes that may concern any Service. They are rare.
func (c *controller) nodesChanged() {
	c.view = nil
	c.followHealthChecks()
	c.touchAll()
	c.reportConfigSoon()
}

// observeService takes a copy from the watch or from our own write; nil means deleted.
func (c *controller) observeService(e *entry, latest *corev1.Service) {
	if e.service != nil {
		if latest != nil && !newer(latest, e.service) {
			return
		}
		// A Service made again under its name inherits nothing.
		if latest == nil || latest.UID != e.service.UID {
			e.retiring, e.statusState = true, statusState{counted: e.counted}
		}
	}
	e.service = latest
	c.replan(e)
}

// newer keeps a watch event from undoing what a write's response has told us since.
func newer(a, b metav1.Object) bool {
	order, err := resourceversion.CompareResourceVersion(a.GetResourceVersion(), b.GetResourceVersion())
	return err != nil || order > 0
}

func applySlices(to *cluster.Endpoints, changes map[kube.Key]kube.Change[*cluster.Slice], touched func(kube.Key)) {
	for key, change := range changes {
		to.Set(key, change.Value, touched)
	}
}
