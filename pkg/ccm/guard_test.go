package ccm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
	servicecontroller "k8s.io/cloud-provider/controllers/service"
	"k8s.io/component-base/featuregate"
	controllersmetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// plugin is someone else's load balancer. It describes each front end as "[80/TCP] on 2 nodes".
type plugin struct {
	cloudprovider.LoadBalancer
	mu   sync.Mutex
	made map[string]string
	err  error
}

func (p *plugin) has(name string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.made[name]
}

func (p *plugin) GetLoadBalancer(_ context.Context, _ string, s *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	return nil, p.has(s.Name) != "", nil
}

func (p *plugin) EnsureLoadBalancer(ctx context.Context, cluster string, s *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	if err := p.UpdateLoadBalancer(ctx, cluster, s, nodes); err != nil {
		return nil, err
	}
	return &corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{IP: "192.0.2.10"}}}, nil
}

func (p *plugin) UpdateLoadBalancer(_ context.Context, _ string, s *corev1.Service, nodes []*corev1.Node) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var listeners []string
	for _, port := range s.Spec.Ports {
		listeners = append(listeners, fmt.Sprintf("%d/%s", port.Port, port.Protocol))
	}
	if p.err == nil {
		p.made[s.Name] = fmt.Sprintf("%v on %d nodes", listeners, len(nodes))
	}
	return p.err
}

func (p *plugin) EnsureLoadBalancerDeleted(_ context.Context, _ string, s *corev1.Service) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.made[s.Name] == "" {
		return errors.New("asked to delete what does not exist")
	}
	delete(p.made, s.Name)
	return nil
}

type guardedCloud struct {
	cloudprovider.Interface
	guarded cloudprovider.LoadBalancer
}

func (c guardedCloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c.guarded, true }

type cluster struct {
	*testing.T
	client  *fake.Clientset
	plugin  *plugin
	guarded cloudprovider.LoadBalancer
}

func newCluster(t *testing.T, profileName string, services ...*corev1.Service) *cluster {
	profile, err := capabilities.Builtin().Profile(profileName)
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{T: t, client: fake.NewSimpleClientset(), plugin: &plugin{made: map[string]string{}}}
	c.guarded = Guard(c.plugin, profile, c.client.CoreV1())
	for _, s := range services {
		c.must(c.client.Tracker().Add(s))
	}
	return c
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) addNode(name string) {
	c.must(c.client.Tracker().Add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}))
}

func (c *cluster) runStockController() {
	factory := informers.NewSharedInformerFactory(c.client, 0)
	controller, err := servicecontroller.New(guardedCloud{guarded: c.guarded}, c.client,
		factory.Core().V1().Services(), factory.Core().V1().Nodes(), "test", featuregate.NewFeatureGate())
	c.must(err)
	factory.Start(c.Context().Done())
	// The fake client loses what happens before a watch starts.
	c.eventually("both watches", func() bool {
		watches := 0
		for _, action := range c.client.Actions() {
			if action.GetVerb() == "watch" {
				watches++
			}
		}
		return watches >= 2
	})
	go controller.Run(c.Context(), 1, controllersmetrics.NewControllerManagerMetrics("test"))
}

func (c *cluster) eventually(what string, done func() bool) {
	c.Helper()
	if wait.PollUntilContextTimeout(c.Context(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil }) != nil {
		c.Fatalf("gave up waiting for %s", what)
	}
}

func (c *cluster) service(name string) *corev1.Service {
	s, err := c.client.CoreV1().Services("default").Get(c.Context(), name, metav1.GetOptions{})
	c.must(err)
	return s
}

func (c *cluster) patch(name, patch string) {
	_, err := c.client.CoreV1().Services("default").Patch(c.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	c.must(err)
}

// condition gives "True Reason: message", or "" for none.
func (c *cluster) condition(name, kind string) string {
	if found := meta.FindStatusCondition(c.service(name).Status.Conditions, kind); found != nil {
		return fmt.Sprintf("%s %s: %s", found.Status, found.Reason, found.Message)
	}
	return ""
}

func (c *cluster) waitCondition(name, kind, start string) {
	c.Helper()
	c.eventually(name+" "+kind+" "+start, func() bool { return strings.HasPrefix(c.condition(name, kind), start) })
}

// balanced makes a Service with ports such as "53/UDP".
func balanced(name string, listeners ...string) *corev1.Service {
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer},
	}
	for _, listener := range listeners {
		var port corev1.ServicePort
		if _, err := fmt.Sscanf(listener, "%d/%s", &port.Port, &port.Protocol); err != nil {
			panic(err)
		}
		s.Spec.Ports = append(s.Spec.Ports, port)
	}
	return s
}

func annotated(s *corev1.Service, key, value string) *corev1.Service {
	metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value)
	return s
}

func TestGuardUnderTheStockServiceController(t *testing.T) {
	c := newCluster(t, "ibm-nlb", balanced("web", "80/TCP"), balanced("dns", "53/TCP", "53/UDP"))
	c.runStockController()

	c.waitCondition("web", v1beta1.ConditionReady, "True")
	if ingress := c.service("web").Status.LoadBalancer.Ingress; len(ingress) != 1 {
		t.Errorf("web is Ready with the ingress %v", ingress)
	}
	c.waitCondition("dns", v1beta1.ConditionAccepted, "False MixedProtocolNotSupported")
	c.waitCondition("dns", corev1.LoadBalancerPortsError, "True "+corev1.LoadBalancerPortsErrorReason)
	if made := c.plugin.has("dns"); made != "" {
		t.Errorf("a rejected Service reached the plugin: %s", made)
	}

	t.Log("After a bad edit the last good version serves, and follows the nodes.")
	c.patch("web", `{"spec": {"ports": [{"port": 80, "protocol": "TCP"}, {"port": 9, "protocol": "SCTP"}]}}`)
	c.waitCondition("web", v1beta1.ConditionReady, "False ProtocolNotSupported")
	c.waitCondition("web", v1beta1.ConditionProgrammed, "True")
	c.eventually("an error on the new port alone", func() bool {
		list := c.service("web").Status.LoadBalancer.Ingress[0].Ports
		return len(list) == 2 && list[0].Error == nil && list[1].Error != nil && *list[1].Error == "lb-controller.dev/ProtocolNotSupported"
	})
	// The only node comes while no Service is being synced: the stock controller's two workers share its cache without a lock.
	c.addNode("node-1")
	c.eventually("the new node", func() bool { return c.plugin.has("web") == "[80/TCP] on 1 nodes" })

	t.Log("A good edit clears the errors.")
	c.patch("web", `{"spec": {"ports": [{"port": 81, "protocol": "TCP"}]}}`)
	c.waitCondition("web", v1beta1.ConditionReady, "True")
	if left := c.condition("web", corev1.LoadBalancerPortsError); left != "" || c.service("web").Status.LoadBalancer.Ingress[0].Ports != nil {
		t.Errorf("errors are left: %+v", c.service("web").Status)
	}

	t.Log("Another type takes the front end and the conditions away, also where there was no front end.")
	for _, name := range []string{"web", "dns"} {
		c.patch(name, `{"spec": {"type": "ClusterIP"}}`)
		c.eventually(name+" to be cleaned up", func() bool {
			s := c.service(name)
			return len(s.Status.Conditions) == 0 && len(s.Finalizers) == 0 && c.plugin.has(name) == ""
		})
	}
}

func TestGuardVerdicts(t *testing.T) {
	six := []string{"1/TCP", "2/TCP", "3/TCP", "4/TCP", "5/TCP", "6/TCP"}
	tests := []struct {
		profile string
		service *corev1.Service
		want    string
	}{
		{"hetzner", annotated(balanced("tls", "443/TCP"), "load-balancer.hetzner.cloud/http-certificates", "1"), "True Accept"},
		{"gcp-external", balanced("one-address", "53/TCP", "53/UDP"), "True Split"},
		{"hetzner", balanced("six", six...), "False SplitNotAllowed"},
		{"hetzner", annotated(balanced("several", six...), v1beta1.AnnotationAllowSplit, "true"), "False FeatureNotSupported: hetzner could carry"},
		{"oci-lb", annotated(balanced("wide", "21/TCP"), v1beta1.AnnotationPorts, "1000-9000/tcp"), "False TooManyListeners"},
		{"oci-lb", annotated(balanced("narrow", "21/TCP"), v1beta1.AnnotationPorts, "1000-1003/tcp"), "False FeatureNotSupported"},
		{"oci-lb", annotated(balanced("typo", "21/TCP"), v1beta1.AnnotationPorts, "1000"), "False InvalidAnnotation"},
		{"oci-lb", annotated(balanced("private", "21/TCP"), v1beta1.AnnotationInternal, "true"), "False FeatureNotSupported"},
	}
	for _, test := range tests {
		c := newCluster(t, test.profile, test.service)
		_, err := c.guarded.EnsureLoadBalancer(t.Context(), "test", test.service, nil)
		name, accepted := test.service.Name, strings.HasPrefix(test.want, "True")
		if got := c.condition(name, v1beta1.ConditionAccepted); !strings.HasPrefix(got, test.want) || (err == nil) != accepted || (c.plugin.has(name) != "") != accepted {
			t.Errorf("%s: got %q, the error %v and the front end %q; want %q", name, got, err, c.plugin.has(name), test.want)
		}
	}
}

func TestGuardPassesThePluginsErrorsOn(t *testing.T) {
	for want, err := range map[string]error{
		"False ProviderError: quota": errors.New("quota"),
		"False Pending: building":    api.NewRetryError("building", time.Second),
		"":                           cloudprovider.ImplementedElsewhere,
	} {
		s := balanced("web", "80/TCP")
		c := newCluster(t, "hetzner", s)
		c.plugin.err = err
		// The service controller compares with ==, so the error must not be wrapped.
		if _, got := c.guarded.EnsureLoadBalancer(t.Context(), "test", s, nil); !slices.Contains([]error{err}, got) {
			t.Errorf("%v became %v", err, got)
		}
		if got := c.condition("web", v1beta1.ConditionReady); got != want {
			t.Errorf("%v gave the condition %q", err, got)
		}
	}
}

func TestGuardWritesOnlyChanges(t *testing.T) {
	for _, s := range []*corev1.Service{balanced("web", "80/TCP"), balanced("dns", "53/UDP")} {
		c := newCluster(t, "hetzner", s)
		for range 3 {
			_, _ = c.guarded.EnsureLoadBalancer(t.Context(), "test", s, nil)
		}
		writes := 0
		for _, action := range c.client.Actions() {
			if action.GetVerb() != "get" {
				writes++
			}
		}
		if writes != 1 {
			t.Errorf("%s: %d writes", s.Name, writes)
		}
	}
}
