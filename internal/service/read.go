// Package service reads what a Service asks for, and describes its conditions.
package service

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

// Options are the settings that reading depends on.
type Options struct {
	// DefaultForwarding replaces the default mode, wherever it can work. It may be empty.
	DefaultForwarding capabilities.Forwarding
	// IsNodePool reports whether a pool is one of node addresses. It may be nil.
	IsNodePool func(pool string) bool
	// Profile says what a cloud's own annotations mean. With none they are left as they are.
	Profile capabilities.Profile
	// Stale holds requests for an address, as StaleRequests gives them. Each is ignored while it is unchanged.
	Stale map[string]string
	// Previous is the Service's last plan, whose mode it may keep. It is nil for a new Service.
	Previous *balancer.Plan
}

// Spec is what a Service asks for.
type Spec struct {
	Request    capabilities.Request
	Pool       string
	SharingKey string
	// ForwardingChosen is true when the Service names its forwarding mode itself.
	ForwardingChosen bool
	// PortsUnreadable is true when the Request lacks the ports of an annotation that cannot be read.
	PortsUnreadable bool
	// Stale holds the requests that were ignored.
	Stale    map[string]string
	Warnings []Problem
}

// Balancer is what a provider is asked for, given the Service that the Spec was read from and its plan.
func (s Spec) Balancer(service *corev1.Service, plan capabilities.Plan, namespaceLabels map[string]string) providers.Balancer {
	return providers.Balancer{
		Service: providers.ServiceName{Namespace: service.Namespace, Name: service.Name}, Request: s.Request, Plan: plan,
		Placement: providers.Placement{
			Pool: s.Pool, SharingKey: s.SharingKey, Labels: service.Labels, NamespaceLabels: namespaceLabels, Selector: service.Spec.Selector,
		},
	}
}

// Problem is a condition's reason, and a message that gives the cause and the cure.
type Problem struct{ Reason, Message string }

// Ranged reports whether the Service has listeners beyond spec.ports. A blank
// annotation, as templates leave behind, does not count.
func Ranged(service *corev1.Service) bool {
	return strings.TrimSpace(service.Annotations[v1beta1.AnnotationPorts]) != ""
}

// Ours reports whether the Service is lb-controller's to serve. With an empty class,
// that is a LoadBalancer with no class or with ours; otherwise only that class.
// A ranged Service that is not a LoadBalancer cannot have a class, and is always ours.
// So is one that asks for an outside identity, to be told that it gets none.
func Ours(service *corev1.Service, class string) bool {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return Ranged(service) || wantsIdentity(service)
	}
	has := ptr.Deref(service.Spec.LoadBalancerClass, "")
	return has == class || (class == "" && has == v1beta1.LoadBalancerClass)
}

// Read turns a Service into a request, applying Kubernetes' defaults where the API
// server has not. Beside a refusal, the Spec holds all that could be read.
func Read(service *corev1.Service, options Options) (Spec, *Problem) {
	service, stale := withoutStale(service, options.Stale)
	spec := Spec{Stale: stale, Warnings: slices.Concat(DroppedPorts(service), unknownAnnotations(service.Annotations), staleWarnings(stale))}
	_, spec.Pool = lookup(service.Annotations, poolKeys)
	_, spec.SharingKey = lookup(service.Annotations, sharingKeys)

	request := &spec.Request
	request.Ranged = Ranged(service)
	request.ClusterIPOnly = service.Spec.Type != corev1.ServiceTypeLoadBalancer
	request.Affinity = service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP
	request.Annotations, request.Class = service.Annotations, ptr.Deref(service.Spec.LoadBalancerClass, "")

	var errs [10]error
	errs[0] = readListeners(service, request)
	errs[1] = readAffinity(service, request)
	errs[8] = readEgress(service, request)
	errs[9] = readAddressPerPod(service, request)
	request.ECMP, errs[2] = readBool(service.Annotations, v1beta1.AnnotationECMP)
	request.AllowSplit, errs[3] = readBool(service.Annotations, v1beta1.AnnotationAllowSplit)
	request.Internal, errs[4] = readBool(service.Annotations, v1beta1.AnnotationInternal)
	if !request.ClusterIPOnly {
		request.Local = service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
		request.Shared = spec.SharingKey != ""
		request.NodeAddresses = spec.Pool != "" && options.IsNodePool != nil && options.IsNodePool(spec.Pool)
		request.SourceRanges, errs[5] = SourceRanges(service)
		request.Addresses, errs[6] = readAddresses(service, mostAddresses(*request))
	}
	request.Families, request.OptionalFamilies = families(service, request.Addresses)
	if errs[5] != nil {
		request.Unenforced = capabilities.Restriction{Setting: "loadBalancerSourceRanges"}
	} else if errs[4] != nil {
		request.Unenforced = capabilities.Restriction{Setting: v1beta1.AnnotationInternal, PublicOnly: true}
	}
	spec.PortsUnreadable = errs[0] != nil
	errs[7] = spec.readForwarding(service, options)
	*request = options.Profile.Resolve(*request)

	for _, err := range append(errs[:], checkFamilies(*request), checkClusterIP(service, *request)) {
		if err != nil {
			return spec, &Problem{ReasonInvalidAnnotation, err.Error()}
		}
	}
	return spec, checkLimits(*request)
}

// SourceRanges reads who may connect. Empty means everyone.
func SourceRanges(service *corev1.Service) ([]netip.Prefix, error) {
	from, texts := "spec.loadBalancerSourceRanges", service.Spec.LoadBalancerSourceRanges
	if len(texts) == 0 {
		from = corev1.AnnotationLoadBalancerSourceRangesKey
		texts = splitList(service.Annotations[from])
	}
	var ranges []netip.Prefix
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %q is not a CIDR; write it as 192.0.2.0/24, or 192.0.2.1/32 for one address", from, text)
		}
		ranges = append(ranges, prefix.Masked())
	}
	return ranges, nil
}

// FamilyOf gives an address's family.
func FamilyOf(ip netip.Addr) capabilities.Family {
	if ip.Is4() {
		return capabilities.IPv4
	}
	return capabilities.IPv6
}

func readAddresses(service *corev1.Service, most int) ([]netip.Addr, error) {
	from, text := lookup(service.Annotations, addressKeys)
	addresses, err := parseAddresses(from, text, most)
	if err != nil {
		return nil, err
	}
	field, err := parseAddresses(loadBalancerIP, service.Spec.LoadBalancerIP, 1)
	switch {
	case err != nil || len(addresses) == 0:
		return field, err
	case len(field) > 0 && !slices.Contains(addresses, field[0]):
		// kube-vip writes both, so they are only wrong when they disagree.
		return nil, fmt.Errorf("%s asks for %q, but spec.loadBalancerIP for %s; remove one of them", from, text, field[0])
	}
	return addresses, nil
}

// parseAddresses reads a list that has at most so many of each family.
func parseAddresses(from, list string, most int) ([]netip.Addr, error) {
	var addresses []netip.Addr
	count := map[bool]int{}
	for _, text := range splitList(list) {
		ip, err := netip.ParseAddr(text)
		ip = ip.Unmap()
		switch {
		case strings.Contains(text, "$") || strings.Contains(text, "{{"):
			return nil, fmt.Errorf("%s: %q is an unsubstituted variable; put the address in its place", from, text)
		case err != nil || ip.Zone() != "":
			return nil, fmt.Errorf("%s: %q is not an IP address; write it as 192.0.2.10 or 2001:db8::10, with no prefix length", from, text)
		case ip.IsUnspecified():
			return nil, fmt.Errorf("%s: %q asks for DHCP, which is not supported; name an address, or remove it to get one from a pool", from, text)
		case count[ip.Is4()] == most && most == 1:
			return nil, fmt.Errorf("%s: %q has two %s addresses; keep at most one of each family", from, list, FamilyOf(ip))
		case count[ip.Is4()] == most:
			return nil, fmt.Errorf("%s: there are more %s addresses than the %d pods that get one; keep one for each pod", from, FamilyOf(ip), most)
		case slices.Contains(addresses, ip):
			return nil, fmt.Errorf("%s: %q is listed twice; give each pod another address", from, text)
		}
		count[ip.Is4()]++
		addresses = append(addresses, ip)
	}
	return addresses, nil
}

func families(service *corev1.Service, asked []netip.Addr) (list []capabilities.Family, optional bool) {
	policy := ptr.Deref(service.Spec.IPFamilyPolicy, corev1.IPFamilyPolicySingleStack)
	optional = policy == corev1.IPFamilyPolicyPreferDualStack
	for _, family := range service.Spec.IPFamilies {
		list = append(list, capabilities.Family(family))
	}
	if service.UID != "" && len(list) > 0 {
		return list, optional
	}
	// A manifest says less than a stored Service, and the cluster's families are unknown.
	if len(list) == 0 {
		list = []capabilities.Family{capabilities.IPv4}
		if len(asked) > 0 {
			list[0] = FamilyOf(asked[0])
		}
	}
	if policy != corev1.IPFamilyPolicySingleStack && len(list) == 1 {
		other := capabilities.IPv6
		if list[0] == other {
			other = capabilities.IPv4
		}
		list = append(list, other)
	}
	return list, optional
}

func checkFamilies(request capabilities.Request) error {
	for _, ip := range request.Addresses {
		if family := FamilyOf(ip); !slices.Contains(request.Families, family) {
			return fmt.Errorf("the requested address %q is %s, but the Service has only %s; set spec.ipFamilyPolicy to RequireDualStack, or drop that address",
				ip, family, request.Families[0])
		}
	}
	return nil
}

func checkClusterIP(service *corev1.Service, request capabilities.Request) error {
	if !request.ClusterIPOnly || !request.Ranged {
		return nil
	}
	if service.Spec.ClusterIP == corev1.ClusterIPNone || service.Spec.Type == corev1.ServiceTypeExternalName {
		return errors.New(v1beta1.AnnotationPorts + " needs a ClusterIP, and this Service has none; remove the annotation, since its clients reach every port already")
	}
	for _, listener := range request.Listeners {
		if listener.Auto {
			return fmt.Errorf("%s: \"auto->%s\" picks a port of a pool, which only a Service of type LoadBalancer has; write %q", v1beta1.AnnotationPorts, listener.Span, listener.Span)
		}
	}
	return nil
}

func readBool(annotations map[string]string, key string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(annotations[key])) {
	case "true":
		return true, nil
	case "false", "":
		return false, nil
	}
	return false, fmt.Errorf(`%s: %q is neither "true" nor "false"; write one of them`, key, annotations[key])
}
