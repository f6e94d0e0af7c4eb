package kube

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A ConfigMap with no value stands for an object that slim leaves out.
func object(name, version, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: version}, Data: map[string]string{"v": value}}
}

func TestFeedReportsOnlyNews(t *testing.T) {
	feed := &Feed[string]{wake: NewWake(), known: map[Key]string{}, pending: map[Key]string{}}
	s := store[*corev1.ConfigMap, string]{feed, func(c *corev1.ConfigMap) (string, bool) { return c.Data["v"], c.Data["v"] != "" }}
	streamed, _ := s.Transformer()(object("b", "2", "two"))

	for _, step := range []struct {
		name string
		do   func() error
		want map[string]string
	}{
		{"first list", func() error { return s.Replace([]any{object("a", "1", "one"), streamed, object("c", "3", "")}, "") },
			map[string]string{"a": "one", "b": "two"}},
		{"changes coalesce", func() error { _ = s.Update(object("a", "4", "four")); return s.Update(object("a", "5", "five")) },
			map[string]string{"a": "five"}},
		{"an object that was left out goes unnoticed", func() error { return s.Delete(object("c", "6", "")) }, map[string]string{}},
		{"a new list finds what was missed", func() error { return s.Replace([]any{object("a", "5", "five"), object("d", "7", "seven")}, "") },
			map[string]string{"b": "deleted", "d": "seven"}},
		{"an object that stops mattering is deleted", func() error { return s.Update(object("d", "8", "")) }, map[string]string{"d": "deleted"}},
	} {
		if err := step.do(); err != nil {
			t.Fatal(err)
		}
		got := map[string]string{}
		for key, value := range feed.Drain() {
			if got[key.Name] = value; value == "" {
				got[key.Name] = "deleted"
			}
		}
		if diff := cmp.Diff(step.want, got); diff != "" || !feed.Synced() {
			t.Errorf("%s: synced %v, %s", step.name, feed.Synced(), diff)
		}
	}
}
