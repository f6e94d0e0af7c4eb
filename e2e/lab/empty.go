package lab

import (
	"context"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

// empty returns the control plane to how it booted. Namespaces stay, without their labels, since
// deleting one takes seconds.
func (l *Lab) empty() {
	l.t.Helper()
	l.booted = l.booted && l.etcd.Running()
	l.StartAPIServer()
	// Owners first, so that nothing is made again.
	swept := []string{"services", "pods", "endpointslices", "nodes", "leases", "secrets", "events"}
	for _, r := range l.resources {
		if r.Group == v1beta1.GroupVersion.Group {
			swept = append(swept, r.GroupResource().String())
		}
	}
	for _, name := range swept {
		l.must(l.DeleteAll(name))
	}
	for _, ref := range slices.Backward(l.applied) {
		switch {
		case slices.Contains(swept, ref.Resource), ref.Group == v1beta1.GroupVersion.Group:
		case ref.kind == "Namespace":
			l.Patch("namespaces", ref.key, "{metadata: {labels: null, annotations: null}}")
		case ref.kind == "CustomResourceDefinition" && strings.HasSuffix(ref.key, "."+v1beta1.GroupVersion.Group):
		default:
			l.must(l.remove(ref, false))
			if ref.kind == "CustomResourceDefinition" {
				l.WaitGone(ref.Resource, ref.key)
				l.resources = nil
			}
		}
	}
	l.must(os.RemoveAll(l.Dir))
}

// DeleteAll removes every object of a resource at once, whatever its finalizers. It spares the
// API server's own.
func (l *Lab) DeleteAll(resource string) error {
	r, err := l.resource(resource)
	if err != nil {
		return err
	}
	objects, err := List[metav1.PartialObjectMetadata](l, resource)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(16)
	for _, object := range objects {
		key := object.Namespace + "/" + object.Name
		if key != "default/kubernetes" && object.Namespace != metav1.NamespaceSystem {
			group.Go(func() error { return l.remove(objectRef{r, key}, len(object.Finalizers) > 0) })
		}
	}
	return group.Wait()
}

func (l *Lab) remove(ref objectRef, finalized bool) error {
	client, name := l.locate(ref)
	err := client.Delete(context.Background(), name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
	if err == nil && finalized {
		_, err = client.Patch(context.Background(), name, types.MergePatchType,
			[]byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
