package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/manifest"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// workloads are the pods that the input describes, under each of their labels.
// They tell what a controller would learn from EndpointSlices.
type workloads map[podLabel][]*workload

type podLabel struct{ namespace, key, value string }

type workload struct {
	name, kind string
	// ordinals is one more than the highest StatefulSet ordinal, or 0 for pods that have none.
	ordinals int
	// egress is the first Service that asks for egress for the pods.
	egress string
	corev1.PodTemplateSpec
}

func findWorkloads(objects []manifest.Object) workloads {
	found := workloads{}
	for _, o := range objects {
		fields := o.Object
		if o.GetKind() != "Pod" {
			template, _, _ := unstructured.NestedFieldNoCopy(o.Object, "spec", "template")
			fields, _ = template.(map[string]any)
		}
		w := &workload{name: describe(o), kind: o.GetKind(), ordinals: ordinalsOf(o)}
		if fields == nil || runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &w.PodTemplateSpec) != nil {
			continue
		}
		for key, value := range w.Labels {
			label := podLabel{namespaceOf(o), key, value}
			found[label] = append(found[label], w)
		}
	}
	return found
}

func ordinalsOf(o manifest.Object) int {
	if ordinal, numbered := (cluster.Endpoint{Pod: o.GetName()}).Ordinal(); numbered && o.GetKind() == "Pod" {
		return ordinal + 1
	}
	var set struct {
		Spec struct {
			Replicas *int32 `json:"replicas"`
			Ordinals struct {
				Start int32 `json:"start"`
			} `json:"ordinals"`
		} `json:"spec"`
	}
	if o.GetKind() != "StatefulSet" || runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &set) != nil {
		return 0
	}
	return int(set.Spec.Ordinals.Start) + int(ptr.Deref(set.Spec.Replicas, 1))
}

func (ws workloads) selectedBy(s *corev1.Service) []*workload {
	var fewest []*workload
	for key, value := range s.Spec.Selector {
		having := ws[podLabel{s.Namespace, key, value}]
		if len(having) == 0 {
			return nil
		}
		if fewest == nil || len(having) < len(fewest) {
			fewest = having
		}
	}
	return slices.DeleteFunc(slices.Clone(fewest), func(w *workload) bool {
		for key, value := range s.Spec.Selector {
			if has, ok := w.Labels[key]; !ok || has != value {
				return true
			}
		}
		return false
	})
}

// complete adds to a request whether its pods use hostNetwork, how many there are, and the numbers of named ports.
func (ws workloads) complete(request *capabilities.Request, s *corev1.Service) {
	// A pod keeps the address that it has, whatever the workload now says.
	ordinals, shown := 0, map[bool]int{}
	for _, ip := range service.StatusAddresses(s) {
		shown[ip.Is4()]++
		ordinals = max(ordinals, shown[ip.Is4()])
	}
	for _, w := range ws.selectedBy(s) {
		ordinals = max(ordinals, w.ordinals)
		if w.Spec.HostNetwork {
			request.HostNetwork = w.name
		}
		for _, container := range slices.Concat(w.Spec.Containers, w.Spec.InitContainers) {
			for _, port := range container.Ports {
				resolve(request.Listeners, port)
			}
		}
	}
	service.CountPods(request, ordinals)
}

func resolve(listeners []capabilities.Listener, port corev1.ContainerPort) {
	protocol := ports.TCP
	if port.Protocol != "" {
		protocol = ports.Protocol(port.Protocol)
	}
	for i, l := range listeners {
		if l.Target == 0 && l.TargetName == port.Name && l.Protocol == protocol {
			listeners[i].Target = uint16(port.ContainerPort)
		}
	}
}
