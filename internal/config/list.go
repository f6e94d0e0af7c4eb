package config

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/lb-controller/lb-controller/internal/kube"
)

// List reads once what a Watcher follows, Secrets aside. Beside an error it
// returns all that could be read.
func List(ctx context.Context, client *kube.Client, metallbNamespace string) ([]*unstructured.Unstructured, error) {
	w := NewWatcher(client, metallbNamespace, nil, nil)
	var items []*unstructured.Unstructured
	var failure error
	for _, f := range slices.Concat(w.ours, w.metallb) {
		if _, _, err := f.read(ctx); !f.optional || !apierrors.IsNotFound(err) {
			failure = cmp.Or(failure, err)
		}
		objects, _ := f.snapshot()
		items = append(items, objects...)
	}
	return items, failure
}
