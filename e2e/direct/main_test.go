// Package direct checks what the default mode promises, with the real binary: the pod sees the client,
// and a connection lasts as long as its pod does.
package direct

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const rtp = "ports: 16384-32767/udp"

// service selects the pods "app-N", on one port in TCP and UDP. So it mixes protocols, and is direct by default.
func service(name string, port int, spec string, annotations ...string) string {
	for i, annotation := range annotations {
		annotations[i] = "lb-controller.dev/" + annotation
	}
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {%s}}, spec: {
		type: LoadBalancer, ipFamilyPolicy: PreferDualStack, selector: {app: app},
		ports: [{name: tcp, port: %d}, {name: udp, port: %[3]d, protocol: UDP}], %s}}`, name, strings.Join(annotations, ", "), port, spec)
}

// addPods starts a pod on each of the nodes, and waits until every running speaker has them for every Service.
func addPods(l *lab.Lab, pods []*lab.Pod, nodes ...*lab.Node) []*lab.Pod {
	for _, node := range nodes {
		pods = append(pods, l.AddPod(fmt.Sprint("app-", len(pods)), node))
	}
	var forwarded int
	l.Eventually(func() error {
		services, err := lab.List[corev1.Service](l, "services")
		forwarded = len(slices.DeleteFunc(services, func(s corev1.Service) bool {
			return s.Spec.Type != corev1.ServiceTypeLoadBalancer || s.Annotations[v1beta1.AnnotationForwarding] == "proxy"
		}))
		return err
	})
	for _, node := range l.Nodes {
		node.WaitPodsIn(forwarded, pods[len(pods)-len(nodes):]...)
	}
	return pods
}

// call is an open flow, and what its pod first said of it.
type call struct {
	*lab.Flow
	client lab.Client
	first  lab.Answer
}

// calls are TCP connections and UDP flows from many clients.
type calls []call

// dial opens both kinds of flow to each address, from the outside clients first to last. Each pod must see its client.
func dial(t *testing.T, l *lab.Lab, addresses []netip.Addr, port uint16, first, last int) (all calls) {
	t.Helper()
	for i := first; i <= last; i++ {
		for _, address := range addresses {
			for _, protocol := range []lab.Protocol{lab.TCP, lab.UDP} {
				c := call{Flow: l.Outside.From(i).Dial(protocol, address, port), client: l.Outside.From(i)}
				var err error
				if c.first, err = c.Ask(); err != nil || c.first.Source.Addr() != c.client.AddrFor(address) {
					t.Fatalf("%s: %+v, %v", c, c.first, err)
				}
				all = append(all, c)
			}
		}
	}
	return all
}

func (c call) String() string {
	return fmt.Sprintf("%s %s to %s", c.LocalAddr().Network(), c.LocalAddr(), c.RemoteAddr())
}

// check fails unless every call still has its pod. A datagram may be lost while an address moves, but not misled.
func (all calls) check(t *testing.T, after string) {
	t.Helper()
	faults := make([]error, len(all))
	var asking sync.WaitGroup
	for i, c := range all {
		asking.Go(func() {
			answer, err := c.AskUntil(time.Now().Add(lab.Patience))
			if err != nil || answer != c.first {
				faults[i] = fmt.Errorf("%s had %+v, and now %+v, %w", c, c.first, answer, err)
			}
		})
	}
	asking.Wait()
	if err := errors.Join(faults...); err != nil {
		t.Fatalf("after %s:\n%v", after, err)
	}
}

// checkMedia fails unless each client has its pod on a port of the range too, which it has not used yet.
func (all calls) checkMedia(t *testing.T, port uint16, after string) {
	t.Helper()
	for _, c := range all {
		to := netip.MustParseAddrPort(c.RemoteAddr().String())
		if answer := c.client.Answers(lab.UDP, to.Addr(), port); answer.Pod != c.first.Pod {
			t.Fatalf("after %s, %s has %s, and its media went to %s", after, c, c.first.Pod, answer.Pod)
		}
	}
}

func (all calls) pods() map[string]int {
	counts := map[string]int{}
	for _, c := range all {
		counts[c.first.Pod]++
	}
	return counts
}
