package service

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Entries reads the ports annotation, with each range cut as ports-per-pod says.
func Entries(service *corev1.Service) ([]ports.Entry, error) {
	entries, _, err := readEntries(service)
	return entries, err
}

func readEntries(service *corev1.Service) (entries []ports.Entry, sizes ports.Sizes, err error) {
	if sizes, err = ports.ParseSizes(service.Annotations[v1beta1.AnnotationPortsPerPod]); err != nil {
		return nil, sizes, fmt.Errorf("%s: %w", v1beta1.AnnotationPortsPerPod, err)
	}
	if !Ranged(service) {
		if !sizes.Empty() && sizes.Default == 0 {
			err = fmt.Errorf("%s has no range to slice; add one to %s", v1beta1.AnnotationPortsPerPod, v1beta1.AnnotationPorts)
		}
		return nil, sizes, err
	}
	if entries, err = ports.ParseSliced(service.Annotations[v1beta1.AnnotationPorts], sizes); err != nil {
		return nil, sizes, fmt.Errorf("%s: %w", v1beta1.AnnotationPorts, err)
	}
	return entries, sizes, nil
}

// readListeners gives the request spec.ports and the annotation. Beside an error it gives spec.ports alone.
func readListeners(service *corev1.Service, r *capabilities.Request) error {
	entries, sizes, err := readEntries(service)
	r.PortsPerPod = int(sizes.Default)
	var clash error
	r.Listeners, clash = joinListeners(service, entries)
	return cmp.Or(err, clash)
}

func joinListeners(service *corev1.Service, entries []ports.Entry) ([]capabilities.Listener, error) {
	listeners := make([]capabilities.Listener, 0, len(service.Spec.Ports)+len(entries))
	for _, port := range service.Spec.Ports {
		listeners = append(listeners, specListener(port))
	}
	// The entries that are not auto come first, so a spec.ports entry is still
	// at its own number when they are compared with it.
	for _, entry := range entries {
		covered := false
		for i, port := range listeners[:len(service.Spec.Ports)] {
			if port.Protocol != entry.Protocol || !entry.Contains(port.First) {
				continue
			}
			covered = entry.Len() == 1
			if entry.Auto {
				listeners[i].Auto = true
			} else if covered && entry.Target != entry.First && entry.Target != port.Target {
				return listeners[:len(service.Spec.Ports)], fmt.Errorf("%s: %q disagrees with spec.ports, where %s has another targetPort; remove one of them",
					v1beta1.AnnotationPorts, entry, port.Span)
			}
		}
		if !covered {
			listeners = append(listeners, entry.Listener())
		}
	}
	// An entry that spec.ports covered is needed after all if auto then moved that port away.
	for _, entry := range entries {
		if !entry.Auto && entry.Len() == 1 && slices.ContainsFunc(listeners, func(l capabilities.Listener) bool {
			return l.InSpec && l.Auto && l.Span == entry.Span
		}) {
			listeners = append(listeners, entry.Listener())
		}
	}
	// Kubernetes demands a port in spec.ports. Were it balanced, the pod that has only that port would have none.
	for _, entry := range entries {
		if !entry.Auto && (entry.PerPod == 1 || entry.SameTarget) {
			listeners = slices.DeleteFunc(listeners, func(l capabilities.Listener) bool {
				return l.InSpec && !l.Auto && l.Protocol == entry.Protocol && entry.Contains(l.First)
			})
		}
	}
	return listeners, nil
}

func specListener(port corev1.ServicePort) capabilities.Listener {
	number := uint16(port.Port)
	listener := capabilities.Listener{
		Span: ports.Span{
			Protocol: ports.Protocol(cmp.Or(port.Protocol, corev1.ProtocolTCP)),
			Range:    ports.Range{First: number, Last: number},
		},
		InSpec: true, Name: port.Name, NodePort: uint16(port.NodePort),
	}
	if port.TargetPort.Type == intstr.String && port.TargetPort.StrVal != "" {
		listener.TargetName = port.TargetPort.StrVal
	} else {
		listener.Target = cmp.Or(uint16(port.TargetPort.IntVal), number)
	}
	return listener
}
