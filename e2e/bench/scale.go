package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// scale measures cold starts, churn and memory with thousands of mixed-protocol Services, announced by BGP.
func scale(t lab.T, p product) {
	l := startLab(t, p, lab.Options{Proxy: lab.NoProxy})
	p.configure(l, announceByBGP)
	grow := func(from, to int) {
		createMany(t, l, l.Nodes[0], from, to, func(name string) *corev1.Service { return mixedService(name, "sip") })
		waitQuiet(t, l, time.Second)
	}

	grow(0, 1000)
	coldStarts(t, l, p, 1000, *runs)
	churn(t, l, p, 1000)
	if stopAll(l); *manyServices < 5000 {
		return
	}
	grow(1000, 5000)
	coldStarts(t, l, p, 5000, 1)
	if p == (ours{}) && *manyServices >= 10000 {
		grow(5000, 10000)
		waitRoutes(t, l, 10000)
		churn(t, l, p, 10000)
	}
}

func stopAll(l *lab.Lab) {
	l.Controller.Stop()
	for _, node := range l.Nodes {
		node.Speaker.Kill()
		node.FlushRuleset()
	}
}

func waitRoutes(t lab.T, l *lab.Lab, count int) {
	// Reading a large table costs enough to be done rarely.
	interval := 50*time.Millisecond + time.Duration(count)*50*time.Microsecond
	waitUntil(t, fmt.Sprint("the router has ", count, " routes"), interval, func() bool { return len(l.Router.Routes()) == count })
}

// coldStarts times the start of all processes, with Services that have no address yet, until the router has every route.
func coldStarts(t lab.T, l *lab.Lab, p product, count, repeats int) {
	setStatus := func(status string) time.Duration {
		started := time.Now()
		inParallel(t, 0, count, func(i int) error {
			_, err := l.Kube.CoreV1().Services(namespaceOf(i)).Patch(context.Background(), numbered(i), types.MergePatchType,
				[]byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status")
			return err
		})
		return time.Since(started)
	}
	var samples, ready, floor []float64
	for range repeats {
		stopAll(l)
		for _, resource := range p.records() {
			must(t, l.DeleteAll(resource))
		}
		if p == (ours{}) {
			floor = append(floor, setStatus(`{"loadBalancer":{"ingress":[{"ip":"192.0.2.255"}]}}`).Seconds())
		}
		setStatus(`{"loadBalancer":{"ingress":null},"conditions":null}`)
		waitRoutes(t, l, 0)
		waitQuiet(t, l, time.Second)

		coldStart := func() {
			started := time.Now()
			startAll(l)
			waitRoutes(t, l, count)
			if samples = append(samples, time.Since(started).Seconds()); p == (ours{}) {
				waitUntil(t, "all are Ready", 100*time.Millisecond, func() bool { return readyServices(l) == count })
				ready = append(ready, time.Since(started).Seconds())
			}
		}
		if *profileDir == "" {
			coldStart()
		} else {
			profile(t, fmt.Sprintf("Cold start, %d Services, %s", count, p), wholeMachine, coldStart)
		}
	}
	work := fmt.Sprintf("Cold start to %d Services routed", count)
	record(work, p.String(), "s", samples...)
	if len(floor) > 0 {
		record(work, "floor: one status write each", "s", floor...)
		record(fmt.Sprintf("Cold start to %d Services Ready", count), p.String(), "s", ready...)
	}
}

// readyServices goes by the controller's metrics, since a watch would add to the API server's work.
func readyServices(l *lab.Lab) int {
	return int(l.ControllerMetric(`lb_controller_services{reason="Ready"`))
}

// churn times deleting one Service and creating another, until the new one shows its address.
func churn(t lab.T, l *lab.Lab, p product, count int) {
	services, ctx := l.Kube.CoreV1().Services(namespaceOf(0)), context.Background()
	replace := func(deleted, created string) {
		must(t, services.Delete(ctx, deleted, metav1.DeleteOptions{}))
		_, err := services.Create(ctx, mixedService(created, "sip"), metav1.CreateOptions{})
		must(t, err)
	}
	waitQuiet(t, l, 3*time.Second)
	var samples, floor []float64
	for i := range 5 * *runs {
		name := fmt.Sprintf("new-%d-%d", count, i)
		changes, err := services.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: "0", TimeoutSeconds: new(int64(300))})
		must(t, err)
		waitQuiet(t, l, 500*time.Millisecond)

		started, deleted := time.Now(), numbered(0)
		if i > 0 {
			deleted = fmt.Sprintf("new-%d-%d", count, i-1)
		}
		replace(deleted, name)
		floor = append(floor, milliseconds(time.Since(started)))
		for {
			service, ok := (<-changes.ResultChan()).Object.(*corev1.Service)
			if !ok {
				t.Fatalf("%s got no address", name)
			} else if len(service.Status.LoadBalancer.Ingress) > 0 {
				break
			}
		}
		samples = append(samples, milliseconds(time.Since(started)))
		changes.Stop()
	}
	replace(fmt.Sprintf("new-%d-%d", count, len(samples)-1), numbered(0))
	work := fmt.Sprintf("With %d Services, delete one and create one", count)
	record(work, p.String(), "ms", samples...)
	if p == (ours{}) {
		record(work, "floor: the two calls return", "ms", floor...)
	}
	recordMemory := func(whose string, processes []*lab.Process) {
		work := fmt.Sprintf("%s memory at %d Services", whose, count)
		record(work, p.String(), "MB", residentMB(t, processes...)...)
		record(work+", without the binary's pages", p.String(), "MB", statusMB(t, "RssAnon", processes)...)
	}
	recordMemory("Controller's", processes(l)[:1])
	recordMemory("Speaker's", processes(l)[1:])
	if p == (ours{}) {
		record(fmt.Sprintf("A node's eBPF maps at %d Services", count), p.String(), "MB", l.Nodes[0].SpeakerMetric("lb_controller_direct_map_bytes")/(1<<20))
	}
}

// bystanders measures what Services that are not ours cost a speaker.
func bystanders(t lab.T) {
	l := startLab(t, ours{}, lab.Options{Nodes: 1, Proxy: lab.NoProxy})
	hastenCreation(l)
	l.Apply(announceByARP)
	l.AddPod("sip-0", l.Nodes[0])
	must(t, create(l, mixedService("ours", "sip")))
	restartedSize := func() float64 {
		l.Nodes[0].Speaker.Stop()
		l.StartOurs()
		l.WaitReady("ours")
		waitQuiet(t, l, 3*time.Second)
		return residentMB(t, l.Nodes[0].Speaker)[0]
	}
	before := restartedSize()
	createMany(t, l, l.Nodes[0], 0, 20000, func(name string) *corev1.Service {
		service := mixedService(name, "sip")
		service.Spec.Type, service.Spec.AllocateLoadBalancerNodePorts = corev1.ServiceTypeClusterIP, nil
		return service
	})
	waitQuiet(t, l, 3*time.Second)
	const work = "Speaker's added memory for 20000 Services of other types"
	record(work, "created while it runs", "MB", residentMB(t, l.Nodes[0].Speaker)[0]-before)
	record(work, "found at its start", "MB", restartedSize()-before)
}
