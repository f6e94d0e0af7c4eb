package script

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/config"
)

// ourNamespace is the controller's.
const ourNamespace = "lb-system"

type (
	key    = types.NamespacedName
	object interface {
		runtime.Object
		metav1.Object
	}
)

// kind describes a kind of object to the API server.
type kind struct {
	// blank makes an empty object.
	blank func() object
	// namespace is where an object goes that names none. It is empty for a kind that has no namespaces.
	namespace string
	// plainStatus is true if the status is written with the rest, and not as a subresource.
	plainStatus bool
}

func typed[T any, PT interface {
	*T
	object
}]() object {
	return PT(new(T))
}

var configKinds = []string{config.KindPool, config.KindLayer2, config.KindBGP, config.KindPeer, config.KindBFDProfile, config.KindCommunity}

// metalLB ends the names of MetalLB's kinds.
const metalLB = "." + config.MetalLBGroup

var kinds = func() map[string]kind {
	all := map[string]kind{
		"Namespace":     {blank: typed[corev1.Namespace]},
		"Node":          {blank: typed[corev1.Node], plainStatus: true},
		"Pod":           {blank: typed[corev1.Pod], namespace: "default", plainStatus: true},
		"Service":       {blank: typed[corev1.Service], namespace: "default"},
		"EndpointSlice": {blank: typed[discoveryv1.EndpointSlice], namespace: "default"},
		"Event":         {blank: typed[corev1.Event], namespace: "default"},
		"Secret":        {blank: typed[corev1.Secret], namespace: ourNamespace},
		"Lease":         {blank: typed[coordinationv1.Lease], namespace: ourNamespace},
		"LoadBalancer":  {blank: typed[v1beta1.LoadBalancer], namespace: ourNamespace},
		"AddressProbe":  {blank: typed[v1beta1.AddressProbe], namespace: ourNamespace},
		"Speaker":       {blank: typed[v1beta1.Speaker], namespace: ourNamespace, plainStatus: true},
	}
	for _, name := range configKinds {
		all[name] = kind{blank: typed[unstructured.Unstructured], namespace: ourNamespace}
		all[name+metalLB] = kind{blank: typed[unstructured.Unstructured], namespace: "metallb-system"}
	}
	return all
}()

func kindOf(o runtime.Object) string {
	u, ok := o.(*unstructured.Unstructured)
	switch {
	case !ok:
		return reflect.TypeOf(o).Elem().Name()
	case strings.HasPrefix(u.GetAPIVersion(), config.MetalLBGroup+"/"):
		return u.GetKind() + metalLB
	}
	return u.GetKind()
}

func keyOf(o object) key {
	return key{Namespace: cmp.Or(o.GetNamespace(), kinds[kindOf(o)].namespace), Name: o.GetName()}
}

// parseKey reads "name" or "namespace/name".
func parseKey(kind, text string) key {
	if namespace, name, ok := strings.Cut(text, "/"); ok {
		return key{Namespace: namespace, Name: name}
	}
	return key{Namespace: kinds[kind].namespace, Name: text}
}

// short is the reverse of parseKey, for Services and Pods.
func short(k key) string { return strings.TrimPrefix(k.String(), "default/") }

func byKey(a, b key) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

func clone[T object](o T) T { return o.DeepCopyObject().(T) }

func decode(kind string, text []byte) (object, error) {
	if kinds[kind].blank == nil {
		return nil, fmt.Errorf("the API server has no kind %q", kind)
	}
	o := kinds[kind].blank()
	return o, json.Unmarshal(text, o)
}

func encode[T any](value T) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

// copyPart sets the Spec or the Status of one object from another, if their kind has one.
func copyPart(to, from object, part string) {
	if u, ok := to.(*unstructured.Unstructured); ok {
		name := strings.ToLower(part)
		if u.Object[name] = from.(*unstructured.Unstructured).Object[name]; u.Object[name] == nil {
			delete(u.Object, name)
		}
	} else if field := reflect.ValueOf(to).Elem().FieldByName(part); field.IsValid() {
		field.Set(reflect.ValueOf(from).Elem().FieldByName(part))
	}
}

func sameSpec(a, b object) bool {
	if u, ok := a.(*unstructured.Unstructured); ok {
		return reflect.DeepEqual(u.Object["spec"], b.(*unstructured.Unstructured).Object["spec"])
	}
	spec := reflect.ValueOf(a).Elem().FieldByName("Spec")
	return !spec.IsValid() || reflect.DeepEqual(spec.Interface(), reflect.ValueOf(b).Elem().FieldByName("Spec").Interface())
}
