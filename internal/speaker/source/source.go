// Package source watches the API server for a speaker, and turns what changes into decide.Events.
// Services are not watched: a node acts only on what the controller has accepted.
package source

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cidrs"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/speaker/decide"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Options configure a Source.
type Options struct {
	Node string
	// ClusterCIDRs are added to those that the cluster's objects show.
	ClusterCIDRs []netip.Prefix
	// SetKey is given each new gossip key, by Drain.
	SetKey func([]byte) error
	// Wake is signalled when Drain may have news.
	Wake kube.Wake
	Log  *slog.Logger
}

// Source is all that a speaker watches. Its methods but Run belong to one goroutine.
type Source struct {
	options      Options
	client       *kube.Client
	stored, key  *kube.Feed[*corev1.Secret]
	clusterCIDRs *cidrs.Watcher
	balancers    *kube.Feed[*balancer.Stored]
	slices       *kube.Feed[*cluster.Slice]
	nodes        *kube.Feed[*cluster.Node]
	speakers     *kube.Feed[*cluster.Speaker]
	pods         *kube.Feed[*forwarding.Pod]
	pins         atomic.Pointer[map[string]string]

	// config and the key stay as they were if their Secret is deleted or damaged.
	config  *config.Config
	keyed   bool
	sawNode atomic.Bool
	// waitingFor is what was last logged as missing.
	waitingFor string
}

// New makes a Source, which watches nothing until Run.
func New(c *kube.Client, options Options) *Source {
	wake := options.Wake
	s := &Source{
		options: options, client: c, stored: c.SecretFeed(config.StoredSecret, wake), key: c.SecretFeed(kube.GossipSecret, wake),
		clusterCIDRs: cidrs.NewWatcher(c, options.ClusterCIDRs, wake, options.Log),
		balancers:    kube.NewFeed(c.LoadBalancers, kube.Filter{}, SlimLoadBalancer, wake),
		slices:       kube.NewFeed(c.EndpointSlices(""), kube.Filter{Labels: cluster.SliceSelector}, cluster.SlimSlice, wake),
		speakers:     kube.NewFeed(c.Speakers, kube.Filter{}, cluster.SlimSpeaker, wake),
		pods:         kube.NewFeed(c.CoreV1().Pods(""), kube.Filter{Fields: "spec.nodeName=" + options.Node}, SlimPod, wake),
	}
	s.nodes = kube.NewFeed(c.CoreV1().Nodes(), kube.Filter{}, func(node *corev1.Node) (*cluster.Node, bool) {
		s.sawNode.CompareAndSwap(false, node.Name == options.Node)
		return cluster.SlimNode(node)
	}, wake)
	return s
}

// feed is one watch.
type feed interface {
	Run(context.Context)
	Synced() bool
}

func (s *Source) feeds() []feed {
	return []feed{s.stored, s.key, s.clusterCIDRs, s.balancers, s.slices, s.nodes, s.speakers, s.pods}
}

// Run starts the watches, which last until ctx ends.
func (s *Source) Run(ctx context.Context) {
	for _, f := range s.feeds() {
		go f.Run(ctx)
	}
}

// Drain returns what has changed since the last call. It reports false, and takes nothing, until the picture is whole.
func (s *Source) Drain() (decide.Events, bool) {
	if slices.ContainsFunc(s.feeds(), func(f feed) bool { return !f.Synced() }) {
		return decide.Events{}, false
	}
	s.readSecrets()
	if missing := s.missing(); missing != "" {
		if missing != s.waitingFor {
			s.waitingFor = missing
			s.options.Log.Info("waiting for " + missing)
		}
		return decide.Events{}, false
	}
	events := decide.Events{
		Config: s.config, ClusterCIDRs: s.clusterCIDRs.Prefixes(), Nodes: s.nodes.Drain(), Speakers: s.speakers.Drain(),
		Pods: s.pods.Drain(), LoadBalancers: s.balancers.Drain(), Slices: s.slices.Drain(),
	}
	if pins := s.pins.Swap(nil); pins != nil {
		events.Pins = *pins
	}
	return events, true
}

func (s *Source) missing() string {
	switch {
	case s.config == nil:
		return "the controller to store its configuration in the Secret " + config.StoredSecret
	case !s.sawNode.Load():
		return "the Node " + s.options.Node + "; check --node-name"
	case !s.keyed:
		return "the Secret " + kube.GossipSecret + ", which the controller creates"
	}
	return ""
}

func (s *Source) readSecrets() {
	for _, secret := range s.stored.Drain() {
		if secret == nil {
			continue
		}
		if next, err := config.FromSecret(secret); err != nil {
			s.options.Log.Error("the stored configuration is unusable; the controller writes it again if it is running", "error", err)
		} else {
			s.config = next
		}
	}
	for _, secret := range s.key.Drain() {
		if secret == nil {
			continue
		}
		if err := s.options.SetKey(secret.Data[kube.GossipSecretKey]); err != nil {
			s.options.Log.Error("the gossip key is unusable; delete the Secret and the controller makes another", "secret", kube.GossipSecret, "error", err)
		} else {
			s.keyed = true
		}
	}
}

// AskPins reads these LoadBalancers past the watch, for a later Drain's Pins. It gives up
// when the API server has not answered for decide.RejoinPatience.
func (s *Source) AskPins(ctx context.Context, names []string) {
	ctx, cancel := context.WithCancel(ctx)
	patience := time.AfterFunc(decide.RejoinPatience, cancel)
	go func() {
		defer cancel()
		var mu sync.Mutex
		pins := map[string]string{}
		workqueue.ParallelizeUntil(ctx, 8, len(names), func(i int) {
			// Its error only says that patience has run out.
			_ = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
				lb, err := s.client.LoadBalancers.Get(ctx, names[i], metav1.GetOptions{})
				if err != nil && !apierrors.IsNotFound(err) {
					return false, nil
				}
				mu.Lock()
				defer mu.Unlock()
				if patience.Reset(decide.RejoinPatience); err == nil {
					pins[lb.Name] = lb.Status.Node
				}
				return true, nil
			})
		})
		s.pins.Store(&pins)
		s.options.Wake.Signal()
	}()
}

// SlimLoadBalancer leaves out a plan whose address may yet turn out to be a host's.
func SlimLoadBalancer(lb *v1beta1.LoadBalancer) (*balancer.Stored, bool) {
	stored := balancer.Read(lb)
	stored.Parts = nil
	return stored, len(stored.Unprobed()) == 0
}

// SlimPod reduces a Pod, and leaves out one that has finished.
func SlimPod(pod *corev1.Pod) (*forwarding.Pod, bool) {
	slim := &forwarding.Pod{Namespace: pod.Namespace, Name: pod.Name, Labels: pod.Labels, HostNetwork: pod.Spec.HostNetwork}
	slim.AwaitsSandbox = pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionFalse
	})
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
					slim.HostPorts = append(slim.HostPorts, forwarding.HostPort{IP: ip, Protocol: ports.Protocol(port.Protocol), Port: uint16(port.HostPort)})
				}
			}
		}
	}
	return slim, pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}
