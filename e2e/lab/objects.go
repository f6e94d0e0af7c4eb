package lab

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

// resource is a kind of object that the API server serves.
type resource struct {
	schema.GroupVersionResource
	kind       string
	namespaced bool
}

type objectRef struct {
	resource
	key string
}

// Apply applies YAML documents, by server-side apply. An object with no namespace goes to
// Namespace if it is of our API group, and else to "default".
func (l *Lab) Apply(manifest string) {
	l.t.Helper()
	l.must(l.tryApply(manifest))
}

// Applyf is Apply with a format.
func (l *Lab) Applyf(format string, args ...any) {
	l.t.Helper()
	l.Apply(fmt.Sprintf(format, args...))
}

// ApplyFiles applies the files that match a pattern, relative to Root.
func (l *Lab) ApplyFiles(pattern string) {
	l.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(Root(), pattern))
	if len(paths) == 0 {
		l.t.Fatalf("no file matches %s", pattern)
	}
	var manifests []string
	for _, path := range paths {
		manifest, err := os.ReadFile(path)
		l.must(err)
		manifests = append(manifests, string(manifest))
	}
	l.Apply(strings.Join(manifests, "\n---\n"))
}

func (l *Lab) tryApply(manifest string) error {
	l.t.Helper()
	documents := kyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(manifest)))
	var definitions []string
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		var object unstructured.Unstructured
		if err == nil {
			err = yaml.UnmarshalStrict(document, &object.Object)
		}
		if err != nil {
			return fmt.Errorf("%w in:\n%s", err, document)
		}
		if object.Object == nil {
			continue
		}
		if err := l.applyObject(&object); err != nil {
			return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
		if object.GetKind() == "CustomResourceDefinition" {
			definitions = append(definitions, object.GetName())
		}
	}
	for _, name := range definitions {
		l.Eventually(func() error {
			_, err := l.resource(name)
			return err
		})
	}
	return nil
}

func (l *Lab) applyObject(object *unstructured.Unstructured) error {
	r, err := l.findResource(object.GroupVersionKind().String(), func(r resource) bool {
		return r.GroupVersion().WithKind(r.kind) == object.GroupVersionKind()
	})
	if err != nil {
		return err
	}
	ref := objectRef{r, strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")}
	body, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	client, name := l.locate(ref)
	_, err = client.Patch(context.Background(), name, types.ApplyPatchType, body,
		metav1.PatchOptions{FieldManager: "lab", Force: new(true), FieldValidation: metav1.FieldValidationStrict})
	if err == nil {
		l.applied = append(l.applied, ref)
	}
	return err
}

// Get reads an object of a resource such as "services", "speakers" or "ipaddresspools.metallb.io".
func Get[Object any](l *Lab, resource, key string) (*Object, error) {
	r, err := l.resource(resource)
	if err != nil {
		return nil, err
	}
	client, name := l.locate(objectRef{r, key})
	raw, err := client.Get(context.Background(), name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	object := new(Object)
	return object, runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, object)
}

// List reads all objects of a resource, in every namespace.
func List[Object any](l *Lab, resource string) ([]Object, error) {
	r, err := l.resource(resource)
	if err != nil {
		return nil, err
	}
	raw, err := l.Dynamic.Resource(r.GroupVersionResource).List(context.Background(), metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	objects := make([]Object, len(raw.Items))
	for i, item := range raw.Items {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &objects[i]); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// Patch applies a merge patch, in YAML or JSON, to an object or to a subresource such as "status".
func (l *Lab) Patch(resource, key, patch string, subresource ...string) {
	l.t.Helper()
	r, err := l.resource(resource)
	l.must(err)
	body, err := yaml.YAMLToJSON([]byte(patch))
	l.must(err)
	client, name := l.locate(objectRef{r, key})
	_, err = client.Patch(context.Background(), name, types.MergePatchType, body, metav1.PatchOptions{}, subresource...)
	l.must(err)
}

// Annotate sets an annotation on a Service. An empty value removes it.
func (l *Lab) Annotate(service, annotation, value string) {
	l.t.Helper()
	quoted := []byte("null")
	if value != "" {
		quoted, _ = json.Marshal(value) // A string always encodes.
	}
	l.Patch("services", service, fmt.Sprintf(`{"metadata": {"annotations": {%q: %s}}}`, annotation, quoted))
}

// Delete deletes an object. It does not wait for finalizers.
func (l *Lab) Delete(resource, key string) {
	l.t.Helper()
	r, err := l.resource(resource)
	l.must(err)
	client, name := l.locate(objectRef{r, key})
	l.must(client.Delete(context.Background(), name, metav1.DeleteOptions{}))
}

// WaitGone waits until an object does not exist.
func (l *Lab) WaitGone(resource, key string) {
	l.t.Helper()
	l.Eventually(func() error {
		_, err := Get[metav1.PartialObjectMetadata](l, resource, key)
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(fmt.Errorf("%s %s is still there", resource, key), err)
	})
}

func (l *Lab) locate(ref objectRef) (client dynamic.ResourceInterface, name string) {
	namespace, name := splitKey(ref.key)
	all := l.Dynamic.Resource(ref.GroupVersionResource)
	if !ref.namespaced {
		return all, name
	}
	if ref.Group == v1beta1.GroupVersion.Group && name == ref.key {
		namespace = Namespace
	}
	return all.Namespace(namespace), name
}

func splitKey(key string) (namespace, name string) {
	if namespace, name, ok := strings.Cut(key, "/"); ok {
		return namespace, name
	}
	return metav1.NamespaceDefault, key
}

// resource finds "plural" or "plural.group". A bare plural never means MetalLB's.
func (l *Lab) resource(name string) (resource, error) {
	return l.findResource(name, func(r resource) bool {
		return r.Resource == name && r.Group != "metallb.io" || r.GroupResource().String() == name
	})
}

func (l *Lab) findResource(name string, match func(resource) bool) (resource, error) {
	if i := slices.IndexFunc(l.resources, match); i >= 0 {
		return l.resources[i], nil
	}
	_, lists, err := l.Kube.Discovery().ServerGroupsAndResources()
	if lists == nil {
		return resource{}, err
	}
	l.resources = nil
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, r := range list.APIResources {
			if !strings.Contains(r.Name, "/") {
				l.resources = append(l.resources, resource{version.WithResource(r.Name), r.Kind, r.Namespaced})
			}
		}
	}
	// Discovery has no order, and two groups have "events".
	slices.SortStableFunc(l.resources, func(a, b resource) int { return strings.Compare(a.Group, b.Group) })
	if i := slices.IndexFunc(l.resources, match); i >= 0 {
		return l.resources[i], nil
	}
	return resource{}, fmt.Errorf("the API server does not serve %s", name)
}
