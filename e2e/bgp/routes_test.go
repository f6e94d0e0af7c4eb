package bgp_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestRoutesFollowEndpoints(t *testing.T) {
	l := peering{router: lab.FRR}.start(t)
	first, second := l.AddPod("media-0", l.Nodes[0]), l.AddPod("media-1", l.Nodes[1])
	applyService(l, "cluster", "", dualStack)
	applyService(l, "local", "", "externalTrafficPolicy: Local")
	applyService(l, "spread", `annotations: {lb-controller.dev/ports: 16384-32767/udp, lb-controller.dev/ecmp: "true", lb-controller.dev/forwarding: direct}`, "")
	cluster, local, spread := l.WaitReady("cluster"), l.WaitReady("local")[0], l.WaitReady("spread")[0]
	for _, address := range append(cluster, spread) {
		l.Eventually(routedTo(l, host(address), l.Nodes...))
	}
	l.Eventually(routedTo(l, host(local), l.Nodes[:2]...))
	for source := range 8 {
		l.Outside.From(source).WaitAnswer(lab.UDP, spread, rtpPort)
	}

	first.Remove()
	l.Eventually(routedTo(l, host(local), l.Nodes[1]))
	second.Terminate()
	l.Consistently(time.Second, routedTo(l, host(local), l.Nodes[1]))
	second.Remove()
	for _, address := range append(cluster, local, spread) {
		l.Eventually(routedTo(l, host(address)))
	}
	l.WaitCondition("cluster", "Announced", false, "NoEndpoints")
}

func TestAdvertisementsChooseNodesServicesAndAttributes(t *testing.T) {
	l := peering{router: lab.BIRD, internal: true}.start(t)
	l.AddPod("media-0", l.Nodes[0])
	edge := l.Nodes[2]
	edge.Label("edge", "true")
	l.Delete("bgpadvertisements", "routed")
	l.Apply(`
apiVersion: lb-controller.dev/v1beta1
kind: Community
metadata: {name: names}
spec: {communities: [{name: gold, value: "64512:7"}]}
---
apiVersion: lb-controller.dev/v1beta1
kind: BGPAdvertisement
metadata: {name: public}
spec:
  nodeSelectors: [{matchLabels: {edge: "true"}}]
  serviceSelectors: [{matchLabels: {tier: public}}]
  peers: [router]
  localPref: 150
  communities: [gold, "large:64512:1:2"]
`)
	applyService(l, "public", "labels: {tier: public}", "")
	applyService(l, "private", "", "")
	public := l.WaitReady("public")[0]
	l.WaitCondition("private", "Announced", false, "NoAdvertisement")
	private := l.Addresses("private")[0]
	l.Eventually(routedTo(l, host(public), edge))
	l.Eventually(routedTo(l, host(private)))
	paths := routerPaths(l, host(public))
	for _, want := range []string{"local_pref: 150", "community: (64512,7)", "large_community: (64512, 1, 2)"} {
		if !strings.Contains(paths, want) {
			t.Errorf("no %q in:\n%s", want, paths)
		}
	}

	// The route follows the label.
	l.Nodes[0].Label("edge", "true")
	edge.Unlabel("edge")
	l.Eventually(routedTo(l, host(public), l.Nodes[0]))

	// An aggregate serves both, and lasts until the last of them goes.
	aggregate := netip.MustParsePrefix("203.0.113.0/24")
	l.Apply(`{apiVersion: lb-controller.dev/v1beta1, kind: BGPAdvertisement, metadata: {name: whole}, spec: {aggregationLength: 24}}`)
	l.WaitReady("private")
	l.Eventually(routedTo(l, aggregate, l.Nodes...))
	l.Outside.WaitAnswer(lab.TCP, private, 5060)
	l.Delete("services", "public")
	l.Eventually(routedTo(l, host(public)))
	l.Consistently(500*time.Millisecond, routedTo(l, aggregate, l.Nodes...))
	l.Delete("services", "private")
	l.Eventually(routedTo(l, aggregate))
}

func TestChurnFlapsNoSession(t *testing.T) {
	l := peering{router: lab.BIRD}.start(t)
	address, _ := startSIP(l)
	stream := l.Outside.Stream(lab.UDP, address, rtpPort, 200)

	const services, alive = 60, 10
	for i := range services {
		applyService(l, fmt.Sprint("churn-", i), "", "")
		if i >= alive {
			l.Delete("services", fmt.Sprint("churn-", i-alive))
		}
		if i%10 == 0 {
			l.Patch("bgpadvertisements", "routed", fmt.Sprintf(`{spec: {communities: ["64512:%d"]}}`, i))
			l.Nodes[0].Label("round", fmt.Sprint(i))
		}
	}
	want := map[netip.Prefix]bool{host(address): true}
	for i := services - alive; i < services; i++ {
		want[host(l.WaitReady(fmt.Sprint("churn-", i))[0])] = true
	}
	l.Eventually(func() error {
		routes := l.Router.Routes()
		for prefix := range routes {
			if !want[prefix] {
				return fmt.Errorf("the router still has %v", prefix)
			}
		}
		if len(routes) != len(want) {
			return fmt.Errorf("the router has %d routes, want %d", len(routes), len(want))
		}
		return nil
	})
	for _, node := range l.Nodes {
		if downs := node.SpeakerMetric("lb_controller_bgp_session_downs_total"); downs != 0 {
			t.Errorf("%s's session went down %v times", node, downs)
		}
	}
	if report := stream.Stop(); report.Lost() != 0 {
		t.Errorf("a bystander's stream: %+v", report)
	}
}
