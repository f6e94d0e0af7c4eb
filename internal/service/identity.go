package service

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// setting is an annotation's value, whatever its case and the space around it.
func setting(service *corev1.Service, key string) string {
	return strings.ToLower(strings.TrimSpace(service.Annotations[key]))
}

// wantsIdentity reports whether the Service asks for something that only an outside address can give.
func wantsIdentity(service *corev1.Service) bool {
	on := func(key string) bool { return cmp.Or(setting(service, key), "false") != "false" }
	return on(v1beta1.AnnotationEgress) || on(v1beta1.AnnotationAddressPerPod)
}

func readAffinity(service *corev1.Service, r *capabilities.Request) error {
	switch mode := capabilities.AffinityMode(setting(service, v1beta1.AnnotationAffinity)); mode {
	case "", capabilities.ByClient, capabilities.ByFlow:
		r.AffinityMode = mode
		return nil
	}
	return fmt.Errorf("%s: %q is not an affinity; write client to keep each client on one pod, or flow to spread its connections",
		v1beta1.AnnotationAffinity, service.Annotations[v1beta1.AnnotationAffinity])
}

// readEgress follows readListeners, since "only" takes them away.
func readEgress(service *corev1.Service, r *capabilities.Request) error {
	switch setting(service, v1beta1.AnnotationEgress) {
	case "", "false":
	case "true":
		r.Egress = true
	case "only":
		if r.Egress = true; r.Ranged {
			return fmt.Errorf(`%s: "only" opens no port, but %s lists some; write "true", or remove the ports`, v1beta1.AnnotationEgress, v1beta1.AnnotationPorts)
		}
		r.Listeners = nil
	default:
		return fmt.Errorf(`%s: %q is not understood; write "true", "false", or "only" for no inbound traffic. The address goes in %s`,
			v1beta1.AnnotationEgress, service.Annotations[v1beta1.AnnotationEgress], v1beta1.AnnotationAddresses)
	}
	return nil
}

func readAddressPerPod(service *corev1.Service, r *capabilities.Request) error {
	text := setting(service, v1beta1.AnnotationAddressPerPod)
	if r.AddressPerPod = text != "" && text != "false"; !r.AddressPerPod || text == "true" {
		return nil
	}
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 || count > balancer.MaxOrdinals {
		return fmt.Errorf(`%s: %q is not understood; write "true", "false", or a number of pods from 1 to %d`,
			v1beta1.AnnotationAddressPerPod, service.Annotations[v1beta1.AnnotationAddressPerPod], balancer.MaxOrdinals)
	}
	r.Pods = count
	return nil
}

// mostAddresses is how many addresses of one family a request may name.
func mostAddresses(r capabilities.Request) int {
	if !r.AddressPerPod {
		return 1
	}
	return cmp.Or(r.Pods, balancer.MaxOrdinals)
}

// CountPods settles how many pods of a Service with address-per-pod get an address, unless it says so itself:
// those that it names one for, and at least so many.
func CountPods(r *capabilities.Request, least int) {
	if !r.AddressPerPod || r.Pods > 0 {
		return
	}
	r.Pods = min(max(1, least), balancer.MaxOrdinals)
	named := map[bool]int{}
	for _, ip := range r.Addresses {
		named[ip.Is4()]++
		r.Pods = max(r.Pods, named[ip.Is4()])
	}
}
