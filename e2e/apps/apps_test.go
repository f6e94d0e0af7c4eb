// Package apps runs real servers behind Services, and real clients against them.
package apps

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// expose applies a dual-stack Service for the pods "name-N", and returns its addresses, which a
// server must know before it starts.
func expose(l *lab.Lab, name, annotations, ports string) []netip.Addr {
	l.Applyf(`
apiVersion: v1
kind: Service
metadata: {name: %s, annotations: {%s}}
spec: {type: LoadBalancer, ipFamilyPolicy: RequireDualStack, selector: {app: %[1]s}, ports: [%[3]s]}`, name, annotations, ports)
	l.WaitCondition(name, "Allocated", true, "")
	return l.Addresses(name)
}

// server starts a pod that is not yet Ready, for a real program to run in.
func server(l *lab.Lab, name string, node *lab.Node) *lab.Pod {
	return l.StartPod(lab.PodSpec{Name: name, Node: node, Silent: true, NotReady: true})
}

// waitListening waits until a pod has so many sockets open on a port, as a readiness probe would.
func waitListening(t *testing.T, l *lab.Lab, pod *lab.Pod, port, sockets int) {
	t.Helper()
	l.Eventually(func() error {
		if out := pod.Run(t, "ss", "-Hlntu", fmt.Sprint("sport = :", port)); strings.Count(out, "\n") < sockets {
			return fmt.Errorf("%s has fewer than %d sockets on port %d:\n%s", pod.Name, sockets, port, out)
		}
		return nil
	})
}

// serve makes pods Ready, and waits until every node sends to each of them and the router, if it
// is to, has its routes. Ready alone would not do: it is true from the first pod on.
func serve(l *lab.Lab, service string, pods ...*lab.Pod) {
	for _, pod := range pods {
		pod.SetReady(true)
	}
	addresses := l.WaitReady(service)
	l.Eventually(func() error {
		for _, node := range l.Nodes {
			ruleset := node.Ruleset()
			for _, pod := range pods {
				for _, address := range addresses {
					if !sendsTo(ruleset, pod.AddrFor(address)) {
						return fmt.Errorf("%s does not send %s to %s", node, address, pod.Name)
					}
				}
			}
		}
		for _, address := range addresses {
			onLAN := lab.LANNet.V4.Contains(address) || lab.LANNet.V6.Contains(address)
			if !onLAN && len(l.Router.NextHops(address)) == 0 {
				return fmt.Errorf("the router has no route to %s", address)
			}
		}
		return nil
	})
}

// sendsTo reports whether an address is the value of a map element, as a serving pod's is.
func sendsTo(ruleset string, pod netip.Addr) bool {
	return strings.Contains(strings.ReplaceAll(ruleset, ",", " "), " : "+pod.String()+" ")
}

// together calls f for 0 to n-1 at once, and ends the test at an error.
func together(t *testing.T, n int, f func(i int) error) {
	t.Helper()
	var group errgroup.Group
	for i := range n {
		group.Go(func() error { return f(i) })
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
}

// output runs a client program and returns what it printed.
func output(client lab.Client, program string, args ...string) (string, error) {
	out, err := client.Command(program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, out)
	}
	return string(out), nil
}
