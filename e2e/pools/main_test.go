// Package pools_test shows, with real packets, how Services get and keep addresses and ports.
package pools_test

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// small is enough for scenarios whose Services are all ranged or on node addresses.
var small = lab.Options{Nodes: 2, Proxy: lab.NoProxy}

const announceAll = `{apiVersion: lb-controller.dev/v1beta1, kind: L2Advertisement, metadata: {name: all}}`

func applyPool(l *lab.Lab, name, spec string) {
	l.Applyf(`{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: %s}, spec: {%s}}`, name, spec)
}

func applyNamespace(l *lab.Lab, name string) {
	l.Applyf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s}}`, name)
}

// service is a LoadBalancer Service that selects the pod of its own name.
type service struct {
	// key is "name" or "namespace/name", and port its one TCP spec.ports entry.
	key  string
	port int
	// These are our annotations of the same names.
	ports, sharingKey, pool, addresses string
	// annotations and spec are further fields, in YAML's flow style.
	annotations, spec string
}

func (s service) apply(l *lab.Lab) service {
	namespace, name, found := strings.Cut(s.key, "/")
	if !found {
		namespace, name = "default", s.key
	}
	annotations := ""
	for key, value := range map[string]string{"ports": s.ports, "sharing-key": s.sharingKey, "pool": s.pool, "addresses": s.addresses} {
		if value != "" {
			annotations += fmt.Sprintf("lb-controller.dev/%s: %q, ", key, value)
		}
	}
	l.Applyf(`{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: %s, annotations: {%s}},
  spec: {type: LoadBalancer, selector: {app: %s}, ports: [{port: %d}], %s}}`, namespace, name, annotations+s.annotations, name, cmp.Or(s.port, 80), s.spec)
	return s
}

// serve applies the Service, starts its pod, and returns its first address once it is Ready.
func (s service) serve(l *lab.Lab) netip.Addr {
	s.apply(l)
	l.AddPod(s.key, l.Nodes[len(s.key)%len(l.Nodes)])
	return l.WaitReady(s.key)[0]
}

// reaches sends one probe from the LAN, which the named pod must answer.
func reaches(t *testing.T, l *lab.Lab, protocol lab.Protocol, address netip.Addr, port uint16, pod string) lab.Answer {
	t.Helper()
	answer := l.LAN.Answers(protocol, address, port)
	if answer.Pod != pod {
		t.Fatalf("%s port %d/%s reached %s, want %s", address, port, protocol, answer.Pod, pod)
	}
	return answer
}

// comesToReach is reaches, for a change that no condition announces.
func comesToReach(l *lab.Lab, protocol lab.Protocol, address netip.Addr, port uint16, pod string) {
	l.Eventually(func() error {
		answer, err := l.LAN.Probe(protocol, address, port)
		if err == nil && answer.Pod != pod {
			return fmt.Errorf("%s port %d/%s reaches %s, want %s", address, port, protocol, answer.Pod, pod)
		}
		return err
	})
}

func has(l *lab.Lab, key string, want ...netip.Addr) func() error {
	return func() error {
		if got := l.Addresses(key); !slices.Equal(got, want) {
			return fmt.Errorf("%s has %v, want %v", key, got, want)
		}
		return nil
	}
}

func lostNothing(t *testing.T, stream *lab.Stream, pod string) {
	t.Helper()
	if report := stream.Stop(); report.Lost() > 0 || report.Pods[pod] != report.Sent {
		t.Errorf("the stream to %s was disturbed: %+v", pod, report)
	}
}

// restartsQuietly restarts the controller, which must then write nothing but its Lease.
func restartsQuietly(l *lab.Lab) {
	l.Eventually(func() error {
		writes := l.RecordWrites()
		time.Sleep(time.Second)
		return none(writes().By("controller").Except("leases"))
	})
	writes := l.RecordWrites()
	l.Controller.Stop()
	stopped := time.Now()
	l.Controller.Start()
	l.WaitOurs()
	l.Eventually(func() error {
		lease, err := lab.Get[coordinationv1.Lease](l, "leases", lab.Namespace+"/lb-controller")
		if err == nil && lease.Spec.RenewTime.Time.Before(stopped) {
			return errors.New("the controller does not lead yet")
		}
		return err
	})
	l.Consistently(2*time.Second, func() error { return none(writes().By("controller").Except("leases")) })
}

func none(writes lab.Writes) error {
	if len(writes) > 0 {
		return fmt.Errorf("unexpected writes: %v", writes)
	}
	return nil
}

func addr(text string) netip.Addr { return netip.MustParseAddr(text) }
