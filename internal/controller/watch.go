package controller

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/config/live"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/kube"
)

type watcher interface {
	Run(context.Context)
	Synced() bool
}

// watch starts the watches, and waits for all their first lists or the end of ctx. drain gives what has changed since its last call.
func watch(ctx context.Context, options Options, wake kube.Wake, workers *sync.WaitGroup) (drain func() source.Changes) {
	client, all := options.Client, kube.Filter{}
	configs := live.NewWatcher(client, options.MetalLBNamespace, wake, options.Log)
	pending := map[string]watcher{"configuration": configs}
	secrets := follow(pending, "secrets", client.SecretFeed(config.StoredSecret, wake))
	namespaces := follow(pending, "namespaces", kube.NewFeed(client.CoreV1().Namespaces(), all, whole[*corev1.Namespace], wake))
	nodes := follow(pending, "nodes", kube.NewFeed(client.CoreV1().Nodes(), all, cluster.SlimNode, wake))
	endpoints := follow(pending, "endpointslices", kube.NewFeed(client.EndpointSlices(""), kube.Filter{Labels: cluster.SliceSelector}, cluster.SlimSlice, wake))
	services := follow(pending, "services", kube.NewFeed(client.CoreV1().Services(""), all, func(s *corev1.Service) (*source.WatchedService, bool) {
		return source.SlimService(s, options.Class)
	}, wake))
	balancers := follow(pending, "loadbalancers", kube.NewFeed(client.LoadBalancers, all, whole[*v1beta1.LoadBalancer], wake))
	speakers := follow(pending, "speakers", kube.NewFeed(client.Speakers, all, whole[*v1beta1.Speaker], wake))
	probes := follow(pending, "addressprobes", kube.NewFeed(client.AddressProbes, all, whole[*v1beta1.AddressProbe], wake))
	leases := follow(pending, "leases",
		kube.NewFeed(client.Leases(client.Namespace), kube.Filter{Labels: kube.SpeakerLeaseLabel}, whole[*coordinationv1.Lease], wake))
	statuses := map[string]func() map[kube.Key]*unstructured.Unstructured{}
	for kind, resource := range config.Resources {
		objects := client.Dynamic.Resource(v1beta1.GroupVersion.WithResource(resource)).Namespace(client.Namespace)
		statuses[kind] = follow(pending, resource, kube.NewFeed(objects, all, whole[*unstructured.Unstructured], wake))
	}
	for _, w := range pending {
		workers.Go(func() { w.Run(ctx) })
	}
	for slow := time.After(30 * time.Second); len(pending) > 0 && ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-slow:
			options.Log.Warn("cannot list everything yet; check that the CRDs are installed and that RBAC allows it", "waiting", slices.Sorted(maps.Keys(pending)))
		case <-wake:
			maps.DeleteFunc(pending, func(_ string, w watcher) bool { return w.Synced() })
		}
	}
	return func() source.Changes {
		changes := source.Changes{
			Config: configs.Objects(), ConfigStatus: map[string]map[kube.Key]*unstructured.Unstructured{}, StoredConfig: secrets(), Namespaces: namespaces(),
			Nodes: nodes(), Leases: leases(), Speakers: speakers(), Services: services(), LoadBalancers: balancers(), Slices: endpoints(), Probes: probes(),
		}
		for kind, drain := range statuses {
			changes.ConfigStatus[kind] = drain()
		}
		return changes
	}
}

func whole[T kube.Object](object T) (T, bool) {
	object.SetManagedFields(nil)
	return object, true
}

func follow[T any](watchers map[string]watcher, name string, feed *kube.Feed[*T]) (drain func() map[kube.Key]*T) {
	watchers[name] = feed
	return feed.Drain
}
