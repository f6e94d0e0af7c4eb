package status

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Env describes a Service's address and ports as NAME=value lines, which need no quoting.
// It reads the Service alone, and does not ask for Ready: an init container runs
// before its pod can serve. With a pod's name, ranges are cut to that pod's slice, and the addresses are those that reach it.
func Env(svc *corev1.Service, pod string) (string, error) {
	for _, kind := range []string{v1beta1.ConditionAccepted, v1beta1.ConditionAllocated} {
		if !service.Current(svc.Status.Conditions, kind).OK {
			return "", notYet{firstProblem(svc)}
		}
	}
	addresses := addressesOf(svc)
	if len(addresses) == 0 {
		return "", notYet{"It has no address yet. " + firstProblem(svc)}
	}
	spec, problem := service.Read(svc, service.Options{})
	if problem != nil {
		return "", notYet{problem.Message}
	}
	entries, err := entriesOf(svc)
	if err != nil {
		return "", err
	}
	if pod != "" {
		if addresses, err = addressesOfPod(svc, spec.Request, pod); err != nil {
			return "", err
		}
	}

	var lines strings.Builder
	set := func(name, value string) { fmt.Fprintf(&lines, "%s=%s\n", name, value) }
	set("LB_ADDRESS", addresses[0])
	set("LB_ADDRESS_IPV4", firstOf(addresses, netip.Addr.Is4))
	set("LB_ADDRESS_IPV6", firstOf(addresses, netip.Addr.Is6))
	set("LB_ADDRESSES", strings.Join(addresses, ","))

	var outside []ports.Span
	for _, listener := range spec.Request.Listeners {
		if listener.InSpec && !listener.Auto {
			outside = append(outside, listener.Span)
		}
	}
	own := slices.Clone(entries)
	for i := range own {
		if pod != "" {
			if own[i], err = sliceOf(entries[i], pod); err != nil {
				return "", err
			}
		}
		outside = append(outside, own[i].Span)
	}
	set("LB_PORTS", strings.ReplaceAll(ports.NewSet(outside...).String(), " ", ""))
	if len(entries) == 0 {
		return lines.String(), nil
	}

	// The widest entry is the one that an application needs to be told: its media or passive range.
	widest := 0
	for i := range entries {
		if entries[i].Len() > entries[widest].Len() {
			widest = i
		}
	}
	set("LB_PORT_FIRST", strconv.Itoa(int(own[widest].First)))
	set("LB_PORT_LAST", strconv.Itoa(int(own[widest].Last)))
	set("LB_TARGET_PORT_FIRST", strconv.Itoa(int(own[widest].Target)))
	set("LB_TARGET_PORT_LAST", strconv.Itoa(int(own[widest].Target)+own[widest].Len()-1))
	for i, entry := range entries {
		set(fmt.Sprintf("LB_PORT_%d_%s", entry.Target, entry.Protocol), own[i].Range.String())
	}
	return lines.String(), nil
}

// notYet is a failure that waiting may cure.
type notYet struct{ why string }

func (e notYet) Error() string { return e.why }

// addressesOf lists where the Service is reached, the primary family first.
func addressesOf(svc *corev1.Service) []string {
	if svc.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return svc.Spec.ClusterIPs
	}
	var addresses []string
	for _, ingress := range svc.Status.LoadBalancer.Ingress {
		if address := cmp.Or(ingress.IP, ingress.Hostname); address != "" {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// addressesOfPod lists the addresses that reach a pod, the best first.
func addressesOfPod(svc *corev1.Service, request capabilities.Request, pod string) ([]string, error) {
	if request.AddressPerPod {
		return addressesOfOrdinal(svc, request, pod)
	}
	all, onNodes := addressesOf(svc), service.ReadPodAddresses(svc)
	ips, listed := onNodes[pod]
	own := printable.Strings(ips)
	switch {
	case onNodes == nil:
		return all, nil
	case !listed:
		return nil, notYet{fmt.Sprintf("Pod %s is not yet known as one of the Service's. If this lasts, check the pod's name and the Service's selector.", pod)}
	case !request.Local:
		return append(own, slices.DeleteFunc(all, func(address string) bool { return slices.Contains(own, address) })...), nil
	case len(own) == 0:
		return nil, fmt.Errorf("no address reaches pod %s: its node is not in the pool, and externalTrafficPolicy is Local; run it on a node of the pool, or use Cluster", pod)
	}
	return own, nil
}

// addressesOfOrdinal goes by the order of the status, which lists each family's addresses by ordinal.
func addressesOfOrdinal(svc *corev1.Service, request capabilities.Request, pod string) (own []string, err error) {
	ordinal, ok := cluster.Endpoint{Pod: pod}.Ordinal()
	if most := cmp.Or(request.Pods, balancer.MaxOrdinals); !ok || ordinal >= most {
		return nil, fmt.Errorf("pod %s gets no address: address-per-pod gives them to the ordinals 0 to %d of a StatefulSet", pod, most-1)
	}
	seen := map[bool]int{}
	for _, ip := range service.StatusAddresses(svc) {
		if seen[ip.Is4()] == ordinal {
			own = append(own, ip.String())
		}
		seen[ip.Is4()]++
	}
	if len(own) == 0 {
		return nil, notYet{strings.TrimSpace("Pod " + pod + " has no address yet. " + service.Current(svc.Status.Conditions, v1beta1.ConditionDegraded).Message)}
	}
	return own, nil
}

func firstOf(addresses []string, inFamily func(netip.Addr) bool) string {
	for _, text := range addresses {
		if addr, err := netip.ParseAddr(text); err == nil && inFamily(addr) {
			return text
		}
	}
	return ""
}

// entriesOf lists the ports annotation, with each auto entry at the ports picked for it.
func entriesOf(svc *corev1.Service) ([]ports.Entry, error) {
	entries, err := service.Entries(svc)
	if err != nil {
		return nil, err
	}
	// The controller writes this annotation, and mends it if it does not parse.
	assigned, _ := ports.Parse(svc.Annotations[v1beta1.AnnotationAssignedPorts])
	for i, entry := range entries {
		if !entry.Auto {
			continue
		}
		picked := slices.IndexFunc(assigned, func(a ports.Entry) bool {
			return !a.Auto && a.Protocol == entry.Protocol && a.Target == entry.First && a.Len() == entry.Len()
		})
		if picked < 0 {
			return nil, notYet{fmt.Sprintf("No ports have been picked for %s yet.", entry)}
		}
		entries[i].Span, entries[i].Auto = assigned[picked].Span, false
	}
	return entries, nil
}

// sliceOf gives a pod's share of an entry: all of one that is not sliced.
func sliceOf(entry ports.Entry, pod string) (ports.Entry, error) {
	if entry.PerPod == 0 {
		return entry, nil
	}
	ordinal, ok := cluster.Endpoint{Pod: pod}.Ordinal()
	if !ok {
		return entry, errors.New("pod " + pod + " has no ordinal, so ports-per-pod gives it no ports; run it in a StatefulSet")
	}
	own, ok := entry.Listener().Slice(ordinal)
	if !ok {
		return entry, fmt.Errorf("pod %s is beyond the last slice: %s holds %d slices of %d ports; widen the range, or lower ports-per-pod",
			pod, entry.Span, entry.Listener().Slices(), entry.PerPod)
	}
	return ports.Entry{Span: own.Span, Target: own.Target}, nil
}
