package service

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Finalizer keeps a Service visible until what it costs at the cloud is gone.
const Finalizer = "lb-controller.dev/cleanup"

// CloudFinalizer returns the finalizer by which a cloud's own controller, or k3s's
// servicelb, marks a Service without a class as its own. It is empty if there is none.
func CloudFinalizer(service *corev1.Service) string {
	i := slices.IndexFunc(service.Finalizers, func(name string) bool {
		return name == "service.kubernetes.io/load-balancer-cleanup" || name == "service.k8s.aws/resources" || strings.HasPrefix(name, "gke.networking.io/l4-")
	})
	if i < 0 || !Classless(service) {
		return ""
	}
	return service.Finalizers[i]
}

// Classless reports whether the Service is a LoadBalancer that any default controller may take.
func Classless(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil
}

// LeftToCloud describes why a Service that has this CloudFinalizer is not taken.
func LeftToCloud(finalizer string) string {
	return "It has no loadBalancerClass and the finalizer " + finalizer + ", so it is left to the cloud's own controller or k3s's servicelb. " +
		"If that one is switched off for good, remove the finalizer."
}
