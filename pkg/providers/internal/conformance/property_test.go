package conformance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/fakecloud"
	reader "github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// annotation is one that bears on access. Its meaning is stated here, so that the profiles are not their own judge.
type annotation struct {
	key, value string
	means      func(*exposure)
}

func internalOnly(e *exposure) { e.internal = true }

// unknowable stands for a list of clients that only the cloud has, and that none of the test's is on.
func unknowable(e *exposure) { e.closed = true }

// onlyFrom yields to the Service's own source ranges, where the cloud's controller does not refuse both.
func onlyFrom(prefix string) func(*exposure) {
	return func(e *exposure) {
		if len(e.sources) == 0 {
			e.sources = []netip.Prefix{netip.MustParsePrefix(prefix)}
		}
	}
}

const beta = "service.beta.kubernetes.io/"

var accessAnnotations = map[string][]annotation{
	"aws": {
		{beta + "aws-load-balancer-scheme", "internal", internalOnly},
		{beta + "aws-load-balancer-internal", "true", internalOnly},
		{beta + "aws-load-balancer-type", "external", internalOnly},
		{beta + "aws-load-balancer-security-groups", "sg-1234", unknowable},
		{beta + "aws-load-balancer-security-group-prefix-lists", "pl-1234", onlyFrom("198.51.100.0/24")},
	},
	"gcp": {
		{"networking.gke.io/load-balancer-type", "Internal", internalOnly},
		{"cloud.google.com/load-balancer-type", "Internal", internalOnly},
	},
	"azure": {
		{beta + "azure-load-balancer-internal", "true", internalOnly},
		{beta + "azure-allowed-ip-ranges", "203.0.113.0/24", onlyFrom("203.0.113.0/24")},
		{beta + "azure-allowed-service-tags", "AzureFrontDoor.Backend", onlyFrom("198.51.100.0/24")},
	},
	"openstack": {
		{beta + "openstack-internal-load-balancer", "true", internalOnly},
		{"loadbalancer.openstack.org/class", "office", internalOnly},
		{"loadbalancer.openstack.org/subnet-id", "office", unknowable},
	},
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomService gives a Service, and who its author means to let in.
func (r *rig) randomService(random *rand.Rand) (*corev1.Service, exposure) {
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "voip", Name: "sip", Annotations: map[string]string{}},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
			LoadBalancerSourceRanges: pick(random, nil, nil, []string{"192.0.2.0/24"}, []string{"203.0.113.0/24", "10.9.0.0/16"}, []string{"2001:db8:c::/48", "10.0.0.0/8"}, []string{"0.0.0.0/0"}),
		},
	}
	e := exposure{ipv4: true, ipv6: random.IntN(3) == 0, sources: cloud.Map(s.Spec.LoadBalancerSourceRanges, netip.MustParsePrefix)}
	if e.ipv6 {
		s.Spec.IPFamilies, s.Spec.IPFamilyPolicy = append(s.Spec.IPFamilies, corev1.IPv6Protocol), new(corev1.IPFamilyPolicyRequireDualStack)
	}
	shift := pick[uint16](random, 0, 0, 1)
	for _, entry := range value(ports.Parse(pick(random, "80/tcp", "80/tcp, 81/tcp", "53/udp", "53/tcp+udp", "53/udp, 81/tcp")))(r) {
		e.ports = ports.NewSet(append(e.ports.Spans(), entry.Span)...)
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{
			Name: strings.ToLower(fmt.Sprint(entry.Protocol, entry.First)), Protocol: corev1.Protocol(entry.Protocol), Port: int32(entry.First), NodePort: int32(30000 + entry.First + shift),
		})
	}
	// A profile of internal balancers is tried mostly with those.
	if (random.IntN(5) == 0) != r.internal {
		s.Annotations[v1beta1.AnnotationInternal], e.internal = "true", true
	}
	if random.IntN(2) == 0 {
		a := pick(random, append(slices.Clip(accessAnnotations[r.kind.Driver()]), annotation{beta + "load-balancer-source-ranges", "192.0.2.0/28", onlyFrom("192.0.2.0/28")})...)
		s.Annotations[a.key] = a.value
		a.means(&e)
	}
	return s, e
}

// read takes a Service the way that the controller does, as far as the provider's door.
func (r *rig) read(s *corev1.Service) (b providers.Balancer, accepted bool) {
	profileFor := func(internal bool) capabilities.Profile {
		return value(capabilities.Builtin().Profile(r.provider.Profile(internal)))(r)
	}
	spec, problem := reader.Read(s, reader.Options{Profile: profileFor(false)})
	if problem != nil {
		return b, false
	}
	b = spec.Balancer(s, capabilities.Decide(spec.Request, profileFor(spec.Request.Internal)), nil)
	b.Nodes, b.HealthCheck = r.nodes, providers.HealthCheck{Port: speakerPort, Path: "/voip.sip"}
	return b, b.Plan.Verdict != capabilities.Reject
}

// Each history edits a Service at random, while calls fail and the driver restarts.
func TestNeverMoreOpenThanAsked(t *testing.T) {
	on(t, everyProfile, func(first *rig) {
		served, seeds := 0, 12
		if testing.Short() {
			seeds = 3
		}
		for seed := range uint64(seeds) {
			r := newRig(first.T, first.target)
			r.nodes = r.nodes[:1]
			if r.kind.Driver() == "openstack" && seed%3 == 1 {
				r.cloud.UseProviderNetwork()
				r.settings["floatingNetwork"] = ""
				r.restart()
			}
			if r.kind.Driver() == "openstack" && seed%3 == 2 {
				r.cloud.RunClusterAPI(true)
			}
			served += r.history(seed)
		}
		if served < 20*seeds/12 {
			first.fail("only %d versions let anyone in, which shows too little", served)
		}
	})
}

// history returns how many of its versions let someone in.
func (r *rig) history(seed uint64) (served int) {
	random := rand.New(rand.NewPCG(seed, 13))
	var last providers.Balancer
	r.context = fmt.Sprint("seed ", seed)
	for range 14 {
		s, meant := r.randomService(random)
		b, accepted := r.read(s)
		if !accepted {
			if b, meant.closed = last, true; len(last.Plan.Parts) == 0 {
				continue
			}
			b.Closed = true
		}
		last = b
		at, fault, lasts := random.IntN(60), pick(random, fakecloud.Lost, fakecloud.Denied, fakecloud.OverQuota), random.IntN(2) == 0
		r.context += fmt.Sprintf("\n%s %v from %v with %v (accepted: %t), fault %d at call %d",
			meant.ports, s.Spec.IPFamilies, s.Spec.LoadBalancerSourceRanges, slices.Collect(maps.Keys(s.Annotations)), accepted, fault, at)
		_, err := r.guarded(meant, func(call int) fakecloud.Fault {
			switch {
			case call == at:
				return fault
			case call > at && at > 0 && lasts:
				return fakecloud.Denied
			}
			return fakecloud.None
		}, func() error {
			_, err := r.provider.Ensure(r.Context(), b)
			return err
		})
		if r.cloud.Settle(); err != nil {
			r.restart()
		} else if len(r.admitted()) > 0 {
			served++
		}
	}
	return served
}
