package live

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/lb-controller/lb-controller/internal/kube"
)

// placesOf lists where a peer's Secret is sought. Our account is seldom allowed to read
// MetalLB's Secrets, so a copy in our own namespace will do.
func (w *Watcher) placesOf(namespace, name string) []kube.Key {
	return slices.Compact([]kube.Key{{Namespace: namespace, Name: name}, {Namespace: w.client.Namespace, Name: name}})
}

// readSecrets follows exactly the Secrets that peers name, so that no other is ever in memory. It reports whether all are read.
func (w *Watcher) readSecrets(ctx context.Context, items []*unstructured.Unstructured) bool {
	named := map[kube.Key]bool{}
	for _, item := range items {
		if name := secretOf(item); name != "" {
			for _, key := range w.placesOf(item.GetNamespace(), name) {
				named[key] = true
			}
		}
	}
	for key, s := range w.secrets {
		if !named[key] {
			s.stop()
			delete(w.secrets, key)
		}
	}
	synced := true
	for key := range named {
		if w.secrets[key] == nil {
			w.secrets[key] = w.optional(schema.GroupResource{Resource: "secrets"}, key.Namespace, "v1")
		}
		_, read := w.read(ctx, kube.Filter{Fields: fields.OneTermEqualSelector("metadata.name", key.Name).String()}, w.secrets[key])
		synced = synced && read
	}
	return synced
}

func secretOf(item *unstructured.Unstructured) string {
	name, _, _ := unstructured.NestedString(item.Object, "spec", "passwordSecret", "name")
	return name
}

// passwords has what became of reading each Secret that a peer names.
type passwords map[kube.Key]struct{ password, fault string }

func (w *Watcher) readPasswords(items []*unstructured.Unstructured) passwords {
	all := passwords{}
	for _, item := range items {
		if key := (kube.Key{Namespace: item.GetNamespace(), Name: secretOf(item)}); key.Name != "" {
			outcome := all[key]
			var err error
			if outcome.password, err = w.password(key.Namespace, key.Name); err != nil {
				outcome.fault = err.Error()
			}
			all[key] = outcome
		}
	}
	return all
}

func (p passwords) lookUp(namespace, name string) (string, error) {
	outcome := p[kube.Key{Namespace: namespace, Name: name}]
	if outcome.fault != "" {
		return "", errors.New(outcome.fault)
	}
	return outcome.password, nil
}

func (w *Watcher) password(namespace, name string) (string, error) {
	var forbidden bool
	for _, key := range w.placesOf(namespace, name) {
		forbidden = forbidden || w.secrets[key].forbidden()
		for _, object := range w.secrets[key].objects {
			encoded, _, _ := unstructured.NestedString(object.Object, "data", "password")
			password, err := base64.StdEncoding.DecodeString(encoded)
			if err != nil || len(password) == 0 {
				return "", fmt.Errorf("the Secret %s has nothing under the key \"password\". Put the password there", key)
			}
			return string(password), nil
		}
	}
	switch {
	case forbidden && namespace != w.client.Namespace:
		return "", fmt.Errorf("lb-controller may not read the Secret %s/%s. Copy it to namespace %s", namespace, name, w.client.Namespace)
	case forbidden:
		return "", fmt.Errorf("lb-controller may not read the Secret %s/%s. Allow its controller to list and watch it", namespace, name)
	}
	return "", fmt.Errorf("there is no Secret %s/%s. Create it, with the key \"password\"", namespace, name)
}
