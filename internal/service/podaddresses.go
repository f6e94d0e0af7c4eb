package service

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

const (
	// noPods keeps the annotation present, so that a reader knows to wait for its pod.
	noPods = "none"
	// mostPodAddressBytes leaves most of the 256 KiB that annotations may take to the Service's owner.
	mostPodAddressBytes = 96 << 10
)

// PodAddresses are, for a Service on node addresses, those of each pod's own node. A pod
// whose node is not in the pool has none. The Service carries them, since a pod may read nothing else.
type PodAddresses map[string][]netip.Addr

// String gives the annotation's value: "rtp-0=192.0.2.11+2001:db8::11,rtp-1=".
func (p PodAddresses) String() string {
	var entries []string
	size := 0
	for _, pod := range slices.Sorted(maps.Keys(p)) {
		var texts []string
		for _, ip := range p[pod] {
			texts = append(texts, ip.String())
		}
		entry := pod + "=" + strings.Join(texts, "+")
		if size += len(entry) + 1; size > mostPodAddressBytes {
			break
		}
		entries = append(entries, entry)
	}
	if len(entries) == 0 {
		return noPods
	}
	return strings.Join(entries, ",")
}

// ReadPodAddresses is nil for a Service without the annotation.
func ReadPodAddresses(service *corev1.Service) PodAddresses {
	text := service.Annotations[v1beta1.AnnotationPodAddresses]
	if text == "" {
		return nil
	}
	pods := PodAddresses{}
	for _, entry := range splitList(text) {
		if pod, list, found := strings.Cut(entry, "="); found {
			// The controller mends a value that does not parse.
			pods[pod], _ = parseAddresses("", strings.ReplaceAll(list, "+", ","), len(list))
		}
	}
	return pods
}
