// Package kube talks to the API server: typed clients, and watches that keep no objects.
package kube

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/connrotation"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/version"
)

// Names that the controller and the speakers agree on, all in the controller's namespace.
const (
	// LeaderLease is held by the one controller that writes.
	LeaderLease = "lb-controller"
	// SpeakerLeaseLabel is "true" on speakers' Leases.
	SpeakerLeaseLabel = "lb-controller.dev/speaker"
	// GossipSecret holds, under GossipSecretKey, the 32 bytes that encrypt gossip.
	GossipSecret    = "lb-controller-gossip"
	GossipSecretKey = "key"
)

// Client reaches Kubernetes' own objects anywhere, and ours in one namespace.
type Client struct {
	Dynamic   dynamic.Interface
	Namespace string
	// Server is the API server's address, unless it was given by name.
	Server        netip.Addr
	LoadBalancers *gentype.ClientWithList[*v1beta1.LoadBalancer, *v1beta1.LoadBalancerList]
	Speakers      *gentype.ClientWithList[*v1beta1.Speaker, *v1beta1.SpeakerList]
	AddressProbes *gentype.ClientWithList[*v1beta1.AddressProbe, *v1beta1.AddressProbeList]

	core, coordination, discovery, apps rest.Interface
	dialer                              *connrotation.Dialer
}

var scheme = runtime.NewScheme()

func init() {
	kinds := runtime.NewSchemeBuilder(v1beta1.AddToScheme, corev1.AddToScheme, coordinationv1.AddToScheme, discoveryv1.AddToScheme, appsv1.AddToScheme)
	utilruntime.Must(kinds.AddToScheme(scheme))
}

// LoadConfig finds the API server: by the given file, KUBECONFIG, ~/.kube/config, or the Pod's own account.
func LoadConfig(kubeconfig string) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("no cluster to talk to; set KUBECONFIG or --kubeconfig: %w", err)
	}
	return config, nil
}

// NewClient makes a client whose user agent is "lb-controller-<component>/<version>".
func NewClient(config *rest.Config, component, namespace string) (*Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = "lb-controller-" + component + "/" + version.String()
	// Callers bound their writes in flight, and the server has priority and fairness.
	config.QPS, config.RateLimiter = -1, nil
	config.ContentType, config.AcceptContentTypes = "", ""
	dialer := newDialer(config.Dial)
	config.Dial = dialer.DialContext

	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	client := &Client{Namespace: namespace, dialer: dialer}
	if client.Dynamic, err = dynamic.NewForConfigAndClient(config, transport); err != nil {
		return nil, err
	}
	var ours rest.Interface
	for group, api := range map[schema.GroupVersion]*rest.Interface{
		v1beta1.GroupVersion: &ours, corev1.SchemeGroupVersion: &client.core, coordinationv1.SchemeGroupVersion: &client.coordination,
		discoveryv1.SchemeGroupVersion: &client.discovery, appsv1.SchemeGroupVersion: &client.apps,
	} {
		config := rest.CopyConfig(config)
		config.GroupVersion, config.APIPath = &group, dynamic.LegacyAPIPathResolverFunc(group.WithKind(""))
		config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		if group != v1beta1.GroupVersion {
			config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
		}
		if *api, err = rest.RESTClientForConfigAndClient(config, transport); err != nil {
			return nil, err
		}
	}
	client.LoadBalancers = typed[v1beta1.LoadBalancer, v1beta1.LoadBalancerList]("loadbalancers", ours, namespace)
	client.Speakers = typed[v1beta1.Speaker, v1beta1.SpeakerList]("speakers", ours, namespace)
	client.AddressProbes = typed[v1beta1.AddressProbe, v1beta1.AddressProbeList]("addressprobes", ours, namespace)
	client.Server, _ = netip.ParseAddr(ours.Get().URL().Hostname())
	return client, nil
}

// SecretFeed watches one Secret of our namespace, so that no other is ever in memory.
func (c *Client) SecretFeed(name string, wake Wake) *Feed[*corev1.Secret] {
	return NewFeed(c.CoreV1().Secrets(c.Namespace), Filter{Fields: "metadata.name=" + name},
		func(secret *corev1.Secret) (*corev1.Secret, bool) { return secret, true }, wake)
}

// Reconnect drops every connection to the API server, for a caller that knows that its
// network was down. Watches resume by themselves, without waiting out TCP's back-off.
func (c *Client) Reconnect() { c.dialer.CloseAll() }

func newDialer(dial connrotation.DialFunc) *connrotation.Dialer {
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	return connrotation.NewDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if tcp, ok := conn.(*net.TCPConn); ok {
			// What a closed connection has not sent is stale, and must never arrive.
			_ = tcp.SetLinger(0)
		}
		return conn, err
	})
}

// Object is a Kubernetes object with metadata.
type Object interface {
	runtime.Object
	metav1.Object
}

type pointerToObject[T any] interface {
	*T
	Object
}

type pointerToList[L any] interface {
	*L
	runtime.Object
}

func typed[T, L any, PT pointerToObject[T], PL pointerToList[L]](
	resource string, client rest.Interface, namespace string,
) *gentype.ClientWithList[PT, PL] {
	return gentype.NewClientWithList(resource, client, runtime.NewParameterCodec(scheme), namespace,
		func() PT { return new(T) }, func() PL { return new(L) })
}
