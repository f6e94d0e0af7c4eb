package service

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

const (
	reasonStaleAnnotation = "StaleAnnotation"
	loadBalancerIP        = "spec.loadBalancerIP"
)

// StatusAddresses are the IPs in a Service's status.
func StatusAddresses(service *corev1.Service) []netip.Addr {
	var addresses []netip.Addr
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ip, err := netip.ParseAddr(ingress.IP); err == nil {
			addresses = append(addresses, ip)
		}
	}
	return addresses
}

// StaleRequests finds other controllers' annotations that ask for another address than the one in
// the Service's status. Whoever served it did not follow them, so they are left over from earlier.
func StaleRequests(service *corev1.Service) map[string]string {
	has := StatusAddresses(service)
	contradicts := func(list string) bool {
		asked, err := parseAddresses("", list, 1)
		return len(has) > 0 && (err != nil || slices.ContainsFunc(asked, func(ip netip.Addr) bool {
			return !slices.Contains(has, ip) && slices.ContainsFunc(has, func(other netip.Addr) bool { return other.Is4() == ip.Is4() })
		}))
	}
	stale := map[string]string{}
	field := service.Spec.LoadBalancerIP
	for _, key := range addressKeys {
		if value := service.Annotations[key]; key != v1beta1.AnnotationAddresses && contradicts(value) {
			stale[key] = value
			// kube-vip writes the field too.
			if slices.Contains(splitList(value), field) && contradicts(field) {
				stale[loadBalancerIP] = field
			}
		}
	}
	return stale
}

// UnfollowedRequests finds a cloud's annotations that would move a Service whose
// balancer was made without reading them.
func UnfollowedRequests(service *corev1.Service, profile capabilities.Profile) map[string]string {
	requests := profile.AddressRequests(service.Annotations)
	maps.DeleteFunc(requests, func(_, value string) bool {
		ip, _ := netip.ParseAddr(strings.TrimSpace(value)) // A name gives the zero Addr, which no status has.
		return slices.Contains(StatusAddresses(service), ip)
	})
	return requests
}

// withoutStale returns the Service without those of the requests that it still has unchanged, and those requests.
func withoutStale(service *corev1.Service, stale map[string]string) (*corev1.Service, map[string]string) {
	stale = maps.Clone(stale)
	maps.DeleteFunc(stale, func(key, value string) bool {
		return service.Annotations[key] != value && (key != loadBalancerIP || service.Spec.LoadBalancerIP != value)
	})
	if len(stale) == 0 {
		return service, nil
	}
	current := *service
	current.Annotations = maps.Clone(service.Annotations)
	for key := range stale {
		if delete(current.Annotations, key); key == loadBalancerIP {
			current.Spec.LoadBalancerIP = ""
		}
	}
	return &current, stale
}

func staleWarnings(stale map[string]string) []Problem {
	var warnings []Problem
	for _, key := range slices.Sorted(maps.Keys(stale)) {
		why := "the Service's load balancer was made without it, and keeps its address. Remove it; to move the Service, add it again afterwards."
		if key == loadBalancerIP || slices.Contains(addressKeys, key) {
			why = "the Service had another address when it was adopted, and keeps that. Remove it, or set " + v1beta1.AnnotationAddresses + " to move the Service."
		}
		warnings = append(warnings, Problem{reasonStaleAnnotation, fmt.Sprintf("%s asks for %q, but %s", key, stale[key], why)})
	}
	return warnings
}
