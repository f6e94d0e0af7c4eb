// Package trace tests what someone on call uses: the counters, trace, status, the conditions and the alerts.
package trace

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/trace"
)

func TestMain(m *testing.M) { lab.Main(m) }

const port = 5060

var modes = []string{"nat", "direct", "proxy"}

// cluster announces every address from node-1.
type cluster struct {
	*lab.Lab
	*testing.T
	pods map[string]*lab.Pod
}

func start(t *testing.T, options lab.Options) cluster {
	options.Nodes = 2
	c := cluster{lab.Start(t, options), t, map[string]*lab.Pod{}}
	c.Apply(strings.Replace(lab.Layer2, "{ipAddressPools: [lan]}", "{nodeSelectors: [{matchLabels: {kubernetes.io/hostname: node-1}}]}", 1))
	return c
}

// serve makes a dual-stack Service on TCP and UDP, with one pod of the same name. The name begins with the mode,
// and may end with the name of a pool.
func (c cluster) serve(name string, pod lab.PodSpec, moreSpec ...string) {
	mode, rest, _ := strings.Cut(name, "-")
	if rest == "routed" || rest == "nodes" {
		mode += ", lb-controller.dev/pool: " + rest
	}
	pod.Name = name
	c.pods[name] = c.StartPod(pod)
	c.Applyf(`
apiVersion: v1
kind: Service
metadata: {name: %s, annotations: {lb-controller.dev/forwarding: %s}}
spec:
  type: LoadBalancer
  ipFamilyPolicy: RequireDualStack
  selector: {app: %[1]s}
  ports: [{name: tcp, port: 5060}, {name: udp, port: 5060, protocol: UDP}]
  %[3]s
`, name, mode, strings.Join(moreSpec, "\n  "))
}

// echoProbes has a pod send a trace's datagram back. The lab's pods answer only the lab's own.
func (c cluster) echoProbes(pod *lab.Pod) {
	socket, err := pod.ListenPacket("udp", fmt.Sprint(":", port))
	c.must(err)
	c.Cleanup(func() { socket.Close() })
	go func() {
		for buffer := make([]byte, 100); ; {
			n, from, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			if bytes.HasPrefix(buffer[:n], []byte("lb-controller")) {
				_, _ = socket.WriteTo(buffer[:n], from) // The trace shows a loss.
			}
		}
	}()
}

func (c cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// trace runs the command, and checks that its exit code goes with its result.
func (c cluster) trace(service string, from netip.Addr, protocol lab.Protocol, more ...string) (result trace.Result, last trace.Step) {
	c.Helper()
	out, err := c.CLI(append([]string{"trace", "default/" + service, "--from", from.String(), "--port", fmt.Sprint(port, "/", protocol), "-o", "json"}, more...)...)
	exit, failed := errors.AsType[*exec.ExitError](err)
	if json.Unmarshal([]byte(out), &result) != nil || result.GotThrough == failed || failed && exit.ExitCode() != 1 {
		c.Fatalf("tracing %s: %v\n%s", service, err, out)
	}
	return result, result.Steps[len(result.Steps)-1]
}

// forbidLeaks fails the scenario if a probe, or anything sent back to one, reaches the router or a client on the LAN.
func (c cluster) forbidLeaks() {
	for _, host := range []lab.Client{c.Router.Client, c.LAN} {
		host.RunInput(c.T, `table inet leaks { chain in { type filter hook prerouting priority -500;
			meta l4proto {tcp, udp} th dport 287-307 counter
			meta l4proto {tcp, udp} th sport 287-307 counter
			icmp type != echo-reply @th,224,16 287-307 counter
			icmpv6 type 1-4 @th,384,16 287-307 counter
		}; }`, "nft", "-f", "-")
		c.Cleanup(func() {
			if counted := host.Run(c.T, "nft", "list", "table", "inet", "leaks"); strings.Count(counted, "packets 0 ") != 4 {
				c.Errorf("packets of a trace have reached %s:\n%s", host.Name, counted)
			}
		})
	}
}
