package service

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

// Each list is in order of precedence.
var (
	poolKeys    = []string{v1beta1.AnnotationPool, "metallb.io/address-pool", "metallb.universe.tf/address-pool"}
	sharingKeys = []string{
		v1beta1.AnnotationSharingKey, "metallb.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip",
		"lbipam.cilium.io/sharing-key", "io.cilium/lb-ipam-sharing-key",
	}
	addressKeys = []string{
		v1beta1.AnnotationAddresses, "metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs",
		"lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips", "kube-vip.io/loadbalancerIPs",
	}
	knownKeys = []string{
		v1beta1.AnnotationPorts, v1beta1.AnnotationPool, v1beta1.AnnotationAddresses, v1beta1.AnnotationSharingKey,
		v1beta1.AnnotationForwarding, v1beta1.AnnotationPortsPerPod, v1beta1.AnnotationECMP,
		v1beta1.AnnotationAllowSplit, v1beta1.AnnotationInternal, v1beta1.AnnotationAssignedPorts,
		v1beta1.AnnotationAffinity, v1beta1.AnnotationEgress, v1beta1.AnnotationAddressPerPod, v1beta1.AnnotationPodAddresses,
	}
)

// lookup finds the first key that is present. As in MetalLB, it wins even when empty.
func lookup(annotations map[string]string, keys []string) (key, value string) {
	for _, key := range keys {
		if value, present := annotations[key]; present {
			return key, strings.TrimSpace(value)
		}
	}
	return "", ""
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// readKeys are all that are read, and those that MetalLB writes.
var readKeys = slices.Concat(knownKeys, poolKeys, sharingKeys, addressKeys,
	[]string{"metallb.io/ip-allocated-from-pool", "metallb.universe.tf/ip-allocated-from-pool"})

const mostUnknownShown = 16

func unknownAnnotations(annotations map[string]string) []Problem {
	var warnings []Problem
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if len(warnings) == mostUnknownShown {
			break
		}
		if meant := meantKey(key); meant != "" {
			warnings = append(warnings, Problem{reasonUnknownAnnotation,
				fmt.Sprintf("The annotation %s is unknown, and has no effect. Did you mean %s?", key, meant)})
		}
	}
	return warnings
}

// mostTypos is how far a key of Cilium's or kube-vip's, which have many that are not for us, may be from one that is.
const mostTypos = 2

// meantKey gives the nearest key that is read, for one that is not but seems meant to be.
func meantKey(key string) string {
	domain, _, _ := strings.Cut(strings.ToLower(key), "/")
	switch {
	case slices.Contains(readKeys, key):
		return ""
	case strings.HasPrefix(domain, "lb-controller."):
		return nearestKey(key)
	case !strings.HasPrefix(domain, "metallb.") && !strings.Contains(domain, "cilium") && !strings.HasPrefix(domain, "kube-vip."):
		return ""
	}
	nearest, least := "", 0
	for _, candidate := range slices.Concat(poolKeys, sharingKeys, addressKeys) {
		if distance := editDistance(strings.ToLower(key), strings.ToLower(candidate)); nearest == "" || distance < least {
			nearest, least = candidate, distance
		}
	}
	if least > mostTypos && !strings.HasPrefix(domain, "metallb.") {
		return ""
	}
	return nearest
}

// nearestKey also knows MetalLB's names, which people write under our prefix.
func nearestKey(unknown string) string {
	suffix := func(key string) string { return strings.ToLower(key[strings.IndexByte(key, '/')+1:]) }
	var nearest string
	var least int
	consider := func(spelling, ours string) {
		if distance := editDistance(suffix(unknown), suffix(spelling)); nearest == "" || distance < least {
			nearest, least = ours, distance
		}
	}
	for _, key := range knownKeys {
		consider(key, key)
	}
	for _, keys := range [][]string{poolKeys, sharingKeys, addressKeys} {
		consider(keys[1], keys[0])
	}
	return nearest
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
