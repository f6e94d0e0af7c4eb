package lab

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

// Service reads a Service.
func (l *Lab) Service(key string) *corev1.Service {
	l.t.Helper()
	namespace, name := splitKey(key)
	service, err := l.Kube.CoreV1().Services(namespace).Get(context.Background(), name, metav1.GetOptions{})
	l.must(err)
	return service
}

// LoadBalancer reads the LoadBalancer of a Service.
func (l *Lab) LoadBalancer(service string) *v1beta1.LoadBalancer {
	l.t.Helper()
	namespace, name := splitKey(service)
	lb, err := Get[v1beta1.LoadBalancer](l, "loadbalancers", namespace+"."+name)
	l.must(err)
	return lb
}

// Addresses returns the addresses in a Service's status.
func (l *Lab) Addresses(service string) []netip.Addr {
	l.t.Helper()
	var addresses []netip.Addr
	for _, ingress := range l.Service(service).Status.LoadBalancer.Ingress {
		if address, err := netip.ParseAddr(ingress.IP); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// WaitReady waits until a Service is Ready, and returns its addresses. An edited annotation does
// not show in the conditions at once, so after an edit wait for its effect instead.
func (l *Lab) WaitReady(service string) []netip.Addr {
	l.t.Helper()
	l.WaitCondition(service, v1beta1.ConditionReady, true, "")
	return l.Addresses(service)
}

// WaitCondition waits until a Service's condition has a status and, unless it is empty, a reason,
// and until its message has each of the phrases.
func (l *Lab) WaitCondition(service, kind string, status bool, reason string, phrases ...string) metav1.Condition {
	l.t.Helper()
	return l.WaitObjectCondition("services", service, kind, status, reason, phrases...)
}

// WaitObjectCondition is WaitCondition for any object that has status.conditions.
func (l *Lab) WaitObjectCondition(resource, key, kind string, status bool, reason string, phrases ...string) metav1.Condition {
	l.t.Helper()
	want := metav1.ConditionFalse
	if status {
		want = metav1.ConditionTrue
	}
	var found *metav1.Condition
	l.Eventually(func() error {
		object, err := Get[struct {
			Status v1beta1.ConfigStatus `json:"status"`
		}](l, resource, key)
		if err != nil {
			return err
		}
		found = meta.FindStatusCondition(object.Status.Conditions, kind)
		ok := found != nil && found.Status == want && (reason == "" || found.Reason == reason)
		for _, phrase := range phrases {
			ok = ok && strings.Contains(found.Message, phrase)
		}
		if !ok {
			return fmt.Errorf("%s %s: want %s=%s %s %q, have:\n%s",
				resource, key, kind, want, reason, phrases, FormatConditions(object.Status.Conditions))
		}
		return nil
	})
	return *found
}

// FormatConditions gives one line to each condition.
func FormatConditions(conditions []metav1.Condition) string {
	var text strings.Builder
	for _, c := range conditions {
		fmt.Fprintf(&text, "  %-10s %-5s %s: %s\n", c.Type, c.Status, c.Reason, c.Message)
	}
	return text.String()
}
