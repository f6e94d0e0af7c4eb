package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

// widePool has room for every measurement, and is on the LAN.
const widePool = `
apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata: {name: wide}
spec: {addresses: [198.18.0.1-198.18.255.254]}
---`

const announceByARP = widePool + `
apiVersion: lb-controller.dev/v1beta1
kind: L2Advertisement
metadata: {name: wide}
spec:
  preferredNodeSelectors: [{weight: 100, preference: {matchLabels: {kubernetes.io/hostname: node-1}}}]`

const announceByBGP = widePool + `
apiVersion: lb-controller.dev/v1beta1
kind: BGPPeer
metadata: {name: router}
spec: {peerAddress: 192.0.2.1, peerASN: 64512, myASN: 64513}
---
apiVersion: lb-controller.dev/v1beta1
kind: BGPAdvertisement
metadata: {name: wide}`

const (
	sipPort  = 5060
	rtpRange = "16384-32767/udp"
	// patience bounds every wait. A peer may take minutes at 5,000 Services.
	patience = 10 * time.Minute
)

// mixedService has TCP and UDP 5060, on the pods named after app.
func mixedService(name, app string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, AllocateLoadBalancerNodePorts: new(false), Selector: map[string]string{"app": app},
			Ports: []corev1.ServicePort{{Name: "tcp", Port: sipPort}, {Name: "udp", Port: sipPort, Protocol: corev1.ProtocolUDP}},
		},
	}
}

func rangedService(name, app, ports string) *corev1.Service {
	service := mixedService(name, app)
	service.Annotations[v1beta1.AnnotationPorts] = ports
	return service
}

func create(l *lab.Lab, service *corev1.Service) error {
	_, err := l.Kube.CoreV1().Services(cmp.Or(service.Namespace, "default")).Create(context.Background(), service, metav1.CreateOptions{})
	return err
}

func numbered(i int) string { return fmt.Sprint("s", i) }

// perNamespace keeps Kubernetes' EndpointSlice controller quick: it scans a namespace for each Service.
const perNamespace = 500

func namespaceOf(i int) string { return fmt.Sprint("many-", i/perNamespace) }

// createMany makes the numbered Services from first up to end. Each namespace gets one pod, "sip-0", on the node.
func createMany(t lab.T, l *lab.Lab, node *lab.Node, first, end int, shape func(name string) *corev1.Service) {
	for i := first; i < end; i += perNamespace {
		l.Applyf("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", namespaceOf(i))
		l.AddPod(namespaceOf(i)+"/sip-0", node)
	}
	inParallel(t, first, end, func(i int) error {
		service := shape(numbered(i))
		service.Namespace = namespaceOf(i)
		return create(l, service)
	})
}

// hastenCreation brings back the older ClusterIP allocator, for jobs that do not time the API
// server. The present one lists all addresses for each new Service.
func hastenCreation(l *lab.Lab) {
	l.StopAPIServer()
	l.APIServer.Args = append(l.APIServer.Args, "--emulated-version=1.33", "--feature-gates=MultiCIDRServiceAllocator=false")
	l.StartAPIServer()
}

// inParallel calls do for each number from first up to end.
func inParallel(t lab.T, first, end int, do func(i int) error) {
	var group errgroup.Group
	group.SetLimit(16)
	for i := first; i < end; i++ {
		group.Go(func() error { return do(i) })
	}
	must(t, group.Wait())
}

func waitUntil(t lab.T, what string, interval time.Duration, done func() bool) {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(interval) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// waitQuiet waits for a spell in which the API server and the controller use under a tenth of a core.
func waitQuiet(t lab.T, l *lab.Lab, spell time.Duration) {
	used := func() time.Duration { return cpuTime(l.APIServer) + cpuTime(l.Controller) }
	waitUntil(t, "the cluster is quiet", 0, func() bool {
		before := used()
		time.Sleep(spell)
		return used()-before <= spell/10
	})
}

func cpuTime(p *lab.Process) time.Duration {
	if !p.Running() {
		return 0
	}
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID())) // It may have just ended.
	fields := strings.Fields(string(stat))
	if len(fields) < 15 {
		return 0
	}
	user, _ := strconv.Atoi(fields[13])
	system, _ := strconv.Atoi(fields[14])
	return time.Duration(user+system) * 10 * time.Millisecond
}

func residentMB(t lab.T, processes ...*lab.Process) []float64 { return statusMB(t, "VmRSS", processes) }

// statusMB reads one size from each process's status.
func statusMB(t lab.T, field string, processes []*lab.Process) (sizes []float64) {
	line := regexp.MustCompile(field + `:\s*(\d+) kB`)
	for _, p := range processes {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
		must(t, err)
		kB, err := strconv.ParseFloat(string(line.FindSubmatch(status)[1]), 64)
		must(t, err)
		sizes = append(sizes, kB/1024)
	}
	return sizes
}
