package script

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

// apiServer stores objects, with versions, generations, status subresources and finalizers.
// It checks no schema. What it stores is never modified, so a caller clones what it means to edit.
type apiServer struct {
	clock   *clock
	down    bool
	version int
	objects map[string]map[key]object
	// observers are told of each change at once. before or after may be nil.
	observers map[string][]func(before, after object)
	// refused has the kinds, such as "Secret" or "Service/status", that a quota or a policy forbids writing.
	refused   map[string]bool
	allocated int
}

func newAPIServer(clock *clock) *apiServer {
	return &apiServer{clock: clock, objects: map[string]map[key]object{}, observers: map[string][]func(before, after object){}, refused: map[string]bool{}}
}

// get gives the zero T for an object that does not exist.
func get[T object](s *apiServer, k key) T {
	var found T
	found, _ = s.objects[kindOf(found)][k].(T)
	return found
}

func list[T object](s *apiServer) []T {
	var none T
	var all []T
	for _, o := range s.list(kindOf(none)) {
		all = append(all, o.(T))
	}
	return all
}

func (s *apiServer) list(kind string) []object {
	all := make([]object, 0, len(s.objects[kind]))
	for _, k := range slices.SortedFunc(maps.Keys(s.objects[kind]), byKey) {
		all = append(all, s.objects[kind][k])
	}
	return all
}

func (s *apiServer) observe(kind string, tell func(before, after object)) {
	s.observers[kind] = append(s.observers[kind], tell)
}

func (s *apiServer) admit(resource string, k key) error {
	if s.refused[resource] {
		return apierrors.NewForbidden(schema.GroupResource{Resource: resource}, k.Name, errors.New("exceeded quota"))
	}
	return nil
}

// find gives the object that a request is about. A version or a UID in the request must be the stored one.
func (s *apiServer) find(request object) (object, error) {
	kind, k := kindOf(request), keyOf(request)
	stored, resource := s.objects[kind][k], schema.GroupResource{Resource: kind}
	if stored == nil {
		return nil, apierrors.NewNotFound(resource, k.Name)
	}
	version, uid := request.GetResourceVersion(), request.GetUID()
	if version != "" && version != stored.GetResourceVersion() || uid != "" && uid != stored.GetUID() {
		return nil, apierrors.NewConflict(resource, k.Name, errors.New("the object has been modified"))
	}
	return stored, nil
}

func (s *apiServer) create(o object) (object, error) {
	kind, k := kindOf(o), keyOf(o)
	if err := s.admit(kind, k); err != nil {
		return nil, err
	}
	if s.objects[kind][k] != nil {
		return nil, apierrors.NewAlreadyExists(schema.GroupResource{Resource: kind}, k.Name)
	}
	o = clone(o)
	if !kinds[kind].plainStatus {
		copyPart(o, kinds[kind].blank(), "Status")
	}
	o.SetNamespace(k.Namespace)
	o.SetUID(types.UID(fmt.Sprint("uid-", s.version+1)))
	o.SetCreationTimestamp(metav1.NewTime(s.clock.now().Truncate(time.Second).Local()))
	o.SetGeneration(1)
	return s.store(nil, o), nil
}

// update writes all but the status, or else only the status.
func (s *apiServer) update(o object, status bool) (object, error) {
	kind, resource := kindOf(o), kindOf(o)
	if status {
		resource += "/status"
	}
	stored, err := s.find(o)
	if err == nil {
		err = s.admit(resource, keyOf(o))
	}
	if err != nil {
		return nil, err
	}
	o = clone(o)
	switch {
	case status:
		copyPart(o, stored, "Spec")
		// Kubernetes lets a Service's status carry its annotations along. Our own kinds do not.
		if kind != "Service" {
			o.SetLabels(stored.GetLabels())
			o.SetAnnotations(stored.GetAnnotations())
			o.SetFinalizers(stored.GetFinalizers())
		}
	case !kinds[kind].plainStatus:
		copyPart(o, stored, "Status")
	}
	o.SetNamespace(stored.GetNamespace())
	o.SetUID(stored.GetUID())
	o.SetCreationTimestamp(stored.GetCreationTimestamp())
	o.SetDeletionTimestamp(stored.GetDeletionTimestamp())
	o.SetGeneration(stored.GetGeneration())
	return s.store(stored, o), nil
}

// patch applies a JSON merge patch.
func (s *apiServer) patch(kind string, k key, patch []byte, status bool) (object, error) {
	stored := s.objects[kind][k]
	if stored == nil {
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: kind}, k.Name)
	}
	text, err := jsonpatch.MergePatch(encode(stored), patch)
	if err != nil {
		return nil, err
	}
	patched, err := decode(kind, text)
	if err != nil {
		return nil, err
	}
	return s.update(patched, status)
}

func (s *apiServer) delete(o object) error {
	stored, err := s.find(o)
	switch {
	case err != nil:
		return err
	case len(stored.GetFinalizers()) == 0:
		s.replace(stored, nil)
	case stored.GetDeletionTimestamp() == nil:
		s.markDeleted(stored)
	}
	return nil
}

func (s *apiServer) markDeleted(stored object) {
	marked := clone(stored)
	marked.SetDeletionTimestamp(new(metav1.NewTime(s.clock.now())))
	marked.SetResourceVersion(strconv.Itoa(s.version + 1))
	s.replace(stored, marked)
}

// store owns next, and returns it as stored. A write that changes nothing gets no new version.
func (s *apiServer) store(stored, next object) object {
	if service, ok := next.(*corev1.Service); ok {
		before, _ := stored.(*corev1.Service)
		s.completeService(before, service)
	}
	next = asTransmitted(next)
	if stored != nil {
		if next.SetResourceVersion(stored.GetResourceVersion()); reflect.DeepEqual(stored, next) {
			return stored
		}
		if !sameSpec(stored, next) {
			next.SetGeneration(stored.GetGeneration() + 1)
		}
	}
	if kindOf(next) == "Service" {
		next.SetGeneration(0)
	}
	next.SetResourceVersion(strconv.Itoa(s.version + 1))
	if next.GetDeletionTimestamp() != nil && len(next.GetFinalizers()) == 0 && kindOf(next) != "Pod" {
		s.replace(stored, nil)
	} else {
		s.replace(stored, next)
	}
	return next
}

// asTransmitted loses what JSON does: fractions of a second, and the difference between empty and absent.
func asTransmitted(o object) object {
	switch o.(type) {
	// These come by a patch, and so as JSON already, or else are too many to be worth it.
	case *corev1.Service, *unstructured.Unstructured, *coordinationv1.Lease, *v1beta1.AddressProbe:
		return o
	}
	transmitted, err := decode(kindOf(o), encode(o))
	if err != nil {
		panic(err)
	}
	return transmitted
}

func (s *apiServer) replace(before, after object) {
	subject := after
	if after == nil {
		subject = before
	}
	kind := kindOf(subject)
	if s.objects[kind] == nil {
		s.objects[kind] = map[key]object{}
	}
	s.version++
	if s.objects[kind][keyOf(subject)] = after; after == nil {
		delete(s.objects[kind], keyOf(subject))
	}
	for _, tell := range s.observers[kind] {
		tell(before, after)
	}
}

// put creates an object, or replaces all of it but its status.
func (s *apiServer) put(o object) (object, error) {
	if s.objects[kindOf(o)][keyOf(o)] == nil {
		return s.create(o)
	}
	return s.update(o, false)
}

// requestTimeout is how long a request takes to fail when nothing answers it.
const requestTimeout = 5 * time.Second

var errUnreachable = apierrors.NewServiceUnavailable("the API server cannot be reached")
