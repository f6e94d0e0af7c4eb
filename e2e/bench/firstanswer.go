package main

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// firstAnswer times a Service from its creation to the first datagram that its pod answers on the LAN.
func firstAnswer(t lab.T, p product) {
	l := startLab(t, p, lab.Options{})
	p.configure(l, announceByARP)
	l.AddPod("sip-0", l.Nodes[0])
	startAll(l)

	type kind struct {
		work, ports string
		port        uint16
		samples     []float64
	}
	kinds := []*kind{{work: "Mixed-protocol Service created to first answer", port: sipPort}}
	if p == (ours{}) {
		kinds = append(kinds,
			&kind{work: "Service with a range of 1 port created to first answer", ports: "32767/udp", port: 32767},
			&kind{work: "Service with a range of 16,384 ports created to first answer", ports: rtpRange, port: 32767})
	}
	var floor []float64
	address, count := netip.MustParseAddr("198.18.0.1"), 0
	for round := range 7**runs + 1 {
		for _, k := range kinds {
			address, count = address.Next(), count+1
			service := rangedService(numbered(count), "sip", k.ports)
			service.Spec.LoadBalancerIP = address.String()
			answered, sliced := timeFirstAnswer(t, l, service, netip.AddrPortFrom(address, k.port))
			// The first round includes the start of the processes.
			if round > 0 {
				k.samples, floor = append(k.samples, milliseconds(answered)), append(floor, milliseconds(sliced))
			}
			// Off the beat of kube-proxy, which syncs at most once a second.
			time.Sleep(time.Duration(200+rand.IntN(1000/len(kinds))) * time.Millisecond)
		}
	}
	for _, k := range kinds {
		record(k.work, p.String(), "ms", k.samples...)
	}
	if p == (ours{}) {
		record(kinds[0].work, "floor: its EndpointSlice is seen", "ms", floor...)
	}
}

func timeFirstAnswer(t lab.T, l *lab.Lab, service *corev1.Service, target netip.AddrPort) (answered, sliced time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	slices, err := l.Kube.DiscoveryV1().EndpointSlices("default").Watch(ctx,
		metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name, ResourceVersion: "0"})
	must(t, err)

	started, seen := time.Now(), make(chan time.Duration, 1)
	go func() {
		<-slices.ResultChan()
		seen <- time.Since(started)
	}()
	must(t, create(l, service))
	return probeUntilAnswered(ctx, t, l, target).Sub(started), <-seen
}

// probeUntilAnswered sends a datagram each millisecond. It begins a new flow now and then, since
// under kube-proxy one that came before the rules can stay dead.
func probeUntilAnswered(ctx context.Context, t lab.T, l *lab.Lab, target netip.AddrPort) time.Time {
	const perFlow = 50
	answered := make(chan time.Time, 1)
	for ctx.Err() == nil {
		conn, err := l.LAN.ListenPacket("udp4", ":0")
		must(t, err)
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		go func() {
			if _, _, err := conn.ReadFrom(make([]byte, 256)); err == nil {
				select {
				case answered <- time.Now():
				default:
				}
			}
		}()
		for range perFlow {
			_, _ = conn.WriteTo([]byte("lab-probe 0\n"), net.UDPAddrFromAddrPort(target)) // Failures are the wait being measured.
			select {
			case when := <-answered:
				return when
			case <-time.After(time.Millisecond):
			}
		}
	}
	t.Fatalf("%s never answered", target)
	return time.Time{}
}
