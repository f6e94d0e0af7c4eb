package speaker

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/forward"
)

// feeds are all that the speaker watches. Services are not among them: a node acts
// only on what the controller has accepted.
type feeds struct {
	wake      kube.Wake
	config    *config.Watcher
	balancers *kube.Feed[*v1beta1.LoadBalancer]
	slices    *kube.Feed[*cluster.Slice]
	nodes     *kube.Feed[*cluster.Node]
	speakers  *kube.Feed[*member]
	pods      *kube.Feed[*forward.Pod]
	key       *kube.Feed[[]byte]

	serviceCIDRs *kube.Feed[[]netip.Prefix]
	// noServiceCIDRs is set on clusters that lack that API.
	noServiceCIDRs atomic.Bool
	cidrs          map[string][]netip.Prefix
}

func newFeeds(options Options, c *kube.Client, wake kube.Wake) *feeds {
	return &feeds{
		wake:         wake,
		config:       config.NewWatcher(c, options.MetalLBNamespace, wake, options.Log),
		balancers:    kube.NewFeed(c.LoadBalancers, kube.Filter{}, slimLoadBalancer, wake),
		slices:       kube.NewFeed(c.DiscoveryV1().EndpointSlices(""), cluster.SliceFilter, cluster.SlimSlice, wake),
		nodes:        kube.NewFeed(c.CoreV1().Nodes(), kube.Filter{}, cluster.SlimNode, wake),
		speakers:     kube.NewFeed(c.Speakers, kube.Filter{}, slimSpeaker, wake),
		pods:         kube.NewFeed(c.CoreV1().Pods(""), kube.Filter{Fields: "spec.nodeName=" + options.Node}, slimPod, wake),
		key:          kube.NewFeed(c.CoreV1().Secrets(c.Namespace), kube.Filter{Fields: "metadata.name=" + kube.GossipSecret}, slimKey, wake),
		serviceCIDRs: kube.NewFeed(c.NetworkingV1().ServiceCIDRs(), kube.Filter{}, slimServiceCIDR, wake),
		cidrs:        map[string][]netip.Prefix{},
	}
}

func (f *feeds) start(ctx context.Context, client *kube.Client) {
	for _, run := range []func(context.Context){f.config.Run, f.balancers.Run, f.slices.Run, f.nodes.Run, f.speakers.Run, f.pods.Run, f.key.Run} {
		go run(ctx)
	}
	go f.followServiceCIDRs(ctx, client)
}

func (f *feeds) followServiceCIDRs(ctx context.Context, client *kube.Client) {
	for ctx.Err() == nil {
		_, err := client.NetworkingV1().ServiceCIDRs().List(ctx, metav1.ListOptions{Limit: 1})
		switch {
		case err == nil:
			f.serviceCIDRs.Run(ctx)
		case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
			f.noServiceCIDRs.Store(true)
			f.wake.Signal()
			return
		default:
			sleep(ctx, time.Second)
		}
	}
}

func (f *feeds) synced() bool {
	return f.config.Config() != nil && f.balancers.Synced() && f.slices.Synced() && f.nodes.Synced() && f.speakers.Synced() &&
		f.pods.Synced() && f.key.Synced() && (f.serviceCIDRs.Synced() || f.noServiceCIDRs.Load())
}

func slimLoadBalancer(lb *v1beta1.LoadBalancer) (*v1beta1.LoadBalancer, bool) {
	lb.TypeMeta, lb.Spec.Summary, lb.Spec.Parts = metav1.TypeMeta{}, v1beta1.Summary{}, nil
	lb.ObjectMeta = metav1.ObjectMeta{Name: lb.Name, UID: lb.UID, Generation: lb.Generation}
	return lb, true
}

func slimKey(secret *corev1.Secret) ([]byte, bool) { return secret.Data[kube.GossipSecretKey], true }

func slimServiceCIDR(object *networkingv1.ServiceCIDR) ([]netip.Prefix, bool) {
	var prefixes []netip.Prefix
	for _, cidr := range object.Spec.CIDRs {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes, true
}

func slimPod(pod *corev1.Pod) (*forward.Pod, bool) {
	slim := &forward.Pod{Namespace: pod.Namespace, HostNetwork: pod.Spec.HostNetwork}
	for _, address := range pod.Status.PodIPs {
		if ip, err := netip.ParseAddr(address.IP); err == nil {
			slim.IPs = append(slim.IPs, ip)
		}
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			for _, port := range containers[i].Ports {
				if port.HostPort != 0 {
					ip, _ := netip.ParseAddr(port.HostIP) // The zero Addr is every address.
					slim.HostPorts = append(slim.HostPorts, forward.HostPort{IP: ip, Protocol: ports.Protocol(port.Protocol), Port: uint16(port.HostPort)})
				}
			}
		}
	}
	return slim, pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// sleep returns early when ctx ends.
func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
