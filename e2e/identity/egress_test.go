package identity

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// callOut opens a flow of each protocol and family from each pod.
func callOut(t *testing.T, partner lab.Client, pods ...*lab.Pod) (flows []*lab.Flow) {
	t.Helper()
	for _, pod := range pods {
		for _, protocol := range protocols {
			flows = append(flows, pod.Dial(protocol, partner.V4, 25), pod.Dial(protocol, partner.V6, 25))
		}
	}
	ask(t, "at once", flows)
	return flows
}

func TestMailServerSendsFromItsAddressAllItsLife(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	applyExamples(l, "layer2", "mail")
	addresses, partner := allocated(l, "mail", 2), l.Outside
	partner.AnswerProbes()
	noLeak := watchSources(t, partner, addresses)
	l.WaitCondition("mail", "Programmed", true, "")

	first := l.StartUnreportedPod("mail-0", l.Nodes[0])
	l.Eventually(func() error {
		if !strings.Contains(first.Node.Rules("set awaiting-pod"), "elements") {
			return fmt.Errorf("%s has not heard of %s", first.Node, first.Name)
		}
		return nil
	})
	for _, address := range addresses {
		if answer, err := first.Probe(lab.UDP, partner.AddrFor(address), 25); err == nil && answer.Source.Addr() != address {
			t.Errorf("the pod's first packet came from %s", answer.Source)
		}
	}
	first.SetReady(false)
	waitSendsFrom(t, first, partner, addresses)
	flows := callOut(t, partner, first)

	first.SetReady(true)
	pods := []*lab.Pod{first, l.AddPod("mail-1", l.Nodes[1]), l.AddPod("mail-2", l.Nodes[2]), l.AddPod("mail-3", l.Nodes[0])}
	l.WaitReady("mail")
	for _, pod := range pods {
		waitSendsFrom(t, pod, partner, addresses)
		pod.Run(t, "ping", "-c1", "-W5", partner.V4.String())
		pod.Run(t, "ping", "-c1", "-W5", partner.V6.String())
	}
	ask(t, "after scaling up", flows)

	t.Log("Two pods of one node may use one port towards one partner.")
	for _, pod := range []*lab.Pod{pods[0], pods[3]} {
		flows = append(flows, pod.FromPort(40000).Dial(lab.UDP, partner.V4, 25))
	}
	ask(t, "from one port", flows)

	t.Log("No port is opened, and traffic inside the cluster stays as it is.")
	for i, address := range addresses {
		answer, err := flows[2+i].Ask()
		if err != nil {
			t.Fatal(err)
		}
		l.LAN.WaitAnswer(lab.TCP, address, 25)
		l.LAN.NoAnswer(lab.UDP, address, answer.Source.Port(), 25, 65535)
		l.LAN.NoAnswer(lab.TCP, address, answer.Source.Port(), 22, 65535)
		if got := first.Answers(lab.TCP, pods[1].AddrFor(address), 80).Source.Addr(); got != first.AddrFor(address) {
			t.Errorf("another pod saw %s", got)
		}
	}

	t.Log("A rollout, and then a failover.")
	flows = callOut(t, partner, pods[:3]...)
	for _, pod := range pods[:3] {
		pod.Terminate()
		pod.SetReady(false)
	}
	pods[3].Remove()
	waitSendsFrom(t, l.AddPod("mail-4", l.Nodes[1]), partner, addresses)
	waitSendsFrom(t, l.AddPod("mail-5", l.Nodes[2]), partner, addresses)
	waitSendsFrom(t, first, partner, addresses)
	ask(t, "while terminating", flows)
	lost := l.WaitAnswerer(addresses[0])
	lost.Unplug()
	l.WaitAnswerer(addresses[0], lost)
	l.WaitAnswerer(addresses[1], lost)
	at := 4 * slices.Index(l.Nodes, lost)
	ask(t, "after a failover", slices.Delete(flows, at, at+4))

	if err := noLeak(); err != nil {
		t.Error(err)
	}
	stranger := l.AddPod("web", l.NodesExcept(lost)[0])
	if got := stranger.WaitAnswer(lab.TCP, partner.V4, 25).Source.Addr(); got != stranger.Node.V4 || noLeak() == nil {
		t.Errorf("a pod of no such Service came from %s, or was not seen", got)
	}
}

func TestTrunkCallsItsCarrierToBecomeReady(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy, Programs: []string{"sipp"}})
	applyExamples(l, "bgp", "sip-trunk")
	addresses, carrier := allocated(l, "sip-trunk", 2), l.Outside
	l.Process(carrier.Namespace, "carrier", "sipp", "-sn", "uas", "-nostdin", "-i", carrier.V4.String(), "-p", "5060").Start()
	carrier.AnswerProbes()
	noLeak := watchSources(t, carrier, addresses)
	l.WaitCondition("sip-trunk", "Programmed", true, "")

	set, err := lab.Get[appsv1.StatefulSet](l, "statefulsets", "sip-trunk")
	if err != nil {
		t.Fatal(err)
	}
	container := set.Spec.Template.Spec.Containers[0]
	_, script, _ := strings.Cut(container.Args[0], "\n") // The first line installs SIPp.
	var pods []*lab.Pod
	for ordinal := range 2 {
		pod := l.StartPod(lab.PodSpec{Name: fmt.Sprint("sip-trunk-", ordinal), Node: l.Nodes[ordinal], NotReady: true})
		pbx := l.Process(pod.Namespace, pod.Name, "sh", "-ec", script)
		pbx.Dir = filepath.Dir(l.WriteFile(pod.Name+"/.keep", ""))
		pbx.Env = []string{"HOSTNAME=" + pod.Name, "POD_IP=" + pod.V4.String()}
		for _, variable := range container.Env[:2] {
			pbx.Env = append(pbx.Env, variable.Name+"="+variable.Value)
		}
		waitHeardOf(t, pod)
		pbx.Start()
		l.Eventually(func() error { _, err := os.Stat(filepath.Join(pbx.Dir, "trunk-is-up")); return err })
		pod.SetReady(true)
		pods = append(pods, pod)
	}
	l.WaitReady("sip-trunk")
	waitReaches(t, carrier, lab.UDP, addresses[0], 16500, "sip-trunk-0", 16500)
	waitReaches(t, carrier, lab.UDP, addresses[0], 17500, "sip-trunk-1", 17500)

	t.Log("The source ranges have no IPv6 client. They keep callers out, and no answers, not even to a listener's port.")
	carrier.NoAnswer(lab.UDP, addresses[1], 5060, 16500)
	for i, pod := range pods {
		waitSendsFrom(t, pod, carrier, addresses)
		media := uint16(16600 + 1000*i)
		for _, address := range addresses {
			if got := pod.FromPort(media).Answers(lab.UDP, carrier.AddrFor(address), 7000).Source; got != netip.AddrPortFrom(address, media) {
				t.Errorf("media from port %d of %s came from %s", media, pod.Name, got)
			}
		}
	}

	flows := callOut(t, carrier, pods...)
	lost := l.Router.WaitNextHops(addresses[0], 1)[0]
	lost.Label("node.kubernetes.io/exclude-from-external-load-balancers", "")
	for _, address := range addresses {
		l.Eventually(func() error {
			if hops := l.Router.NextHops(address); len(hops) == 0 || slices.Contains(hops, lost) {
				return fmt.Errorf("the router sends %s to %v", address, hops)
			}
			return nil
		})
	}
	ask(t, "after the route moved", flows)
	if err := noLeak(); err != nil {
		t.Error(err)
	}
}

func TestEgressOnASharedAddress(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2})
	l.Apply(lab.Layer2)
	partner := l.Outside
	partner.AnswerProbes()
	expose(l, "batch", `~egress: only, ~sharing-key: k`, "ports: [{port: 9}]")
	addresses := allocated(l, "batch", 2)
	expose(l, "mail", `~egress: "true", ~sharing-key: k`, "ports: [{port: 25}]")
	expose(l, "media", `~ports: 65000-65535/udp, ~sharing-key: k`, "ports: [{port: 443}]")
	batch, mail, media := l.AddPod("batch", l.Nodes[0]), l.AddPod("mail", l.Nodes[1]), l.AddPod("media", l.Nodes[0])
	for _, service := range []string{"batch", "mail", "media"} {
		if got := l.WaitReady(service); !slices.Equal(got, addresses) {
			t.Fatalf("%s has %v; want %v", service, got, addresses)
		}
	}
	waitSendsFrom(t, batch, partner, addresses)
	waitSendsFrom(t, mail, partner, addresses)
	for _, address := range addresses {
		waitReaches(t, l.LAN, lab.TCP, address, 25, "mail", 25)
		waitReaches(t, l.LAN, lab.UDP, address, 65535, "media", 65535)
		l.LAN.NoAnswer(lab.TCP, address, 9)
		media.NoAnswer(lab.TCP, address, 9)
	}
	if got := media.Answers(lab.TCP, partner.V4, 25).Source.Addr(); got != media.Node.V4 {
		t.Errorf("a sharer that asked for no egress came from %s", got)
	}

	t.Log("A pod of two Services follows the older.")
	expose(l, "younger", `~egress: "true"`, "ports: [{port: 587}], selector: {app: mail}")
	l.WaitCondition("younger", "Degraded", true, "IdentityTaken", "default/mail")
	own := l.WaitReady("younger")
	waitSendsFrom(t, mail, partner, addresses)
	l.Delete("services", "mail")
	l.Eventually(func() error {
		if answer, err := mail.Probe(lab.TCP, partner.V4, 25); err != nil || answer.Source.Addr() != own[0] {
			return fmt.Errorf("the pod sends from %s, %w; want %s", answer.Source, err, own[0])
		}
		return nil
	})

	t.Log("The pool's owner forbids it.")
	l.Patch("ipaddresspools", "lan", "{spec: {allowEgress: false}}")
	l.WaitCondition("batch", "Ready", false, "EgressNotAllowed")
	l.Eventually(func() error {
		if answer, err := batch.Probe(lab.TCP, partner.V4, 25); err != nil || answer.Source.Addr() != batch.Node.V4 {
			return fmt.Errorf("the pod sends from %s, %w", answer.Source, err)
		}
		return nil
	})
}

func TestRunningOutOfEgressPorts(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2, Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	l.Patch("ipaddresspools", "lan", `{spec: {reservedPorts: [1024-65527/udp]}}`)
	expose(l, "mail", `~egress: "true"`, "ports: [{port: 25}]")
	addresses, partner := allocated(l, "mail", 2), l.Outside
	partner.AnswerProbes()
	noLeak := watchSources(t, partner, addresses)
	l.WaitCondition("mail", "Programmed", true, "")
	pod := l.AddPod("mail", l.Nodes[1])
	l.WaitReady("mail")
	waitSendsFrom(t, pod, partner, addresses)

	var flows []*lab.Flow
	for range 4 {
		flows = append(flows, pod.Dial(lab.TCP, partner.V4, 587))
	}
	pod.NoAnswer(lab.TCP, partner.V4, 587)
	l.WaitCondition("mail", "Degraded", true, "EgressPortsExhausted", pod.Node.Name)
	if dropped := pod.Node.SpeakerMetric(`lb_controller_service_dropped_packets_total{namespace="default",reason="egress_ports_exhausted"`); dropped == 0 {
		t.Error("no drop was counted")
	}
	pod.Answers(lab.TCP, partner.V4, 465)
	ask(t, "with no port left", flows)
	if err := noLeak(); err != nil {
		t.Error(err)
	}
}

func TestEgressByEqualPathsAndThroughTheAnnouncer(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.BGP)
	l.Apply(lab.Layer2)
	l.Patch("ipaddresspools", "lan", "{spec: {replyViaAnnouncer: true}}")
	partner := l.Outside
	partner.AnswerProbes()
	for _, pool := range []string{"routed", "lan"} {
		expose(l, pool, `~egress: "true", ~pool: `+pool, "externalTrafficPolicy: Local, ports: [{port: 25}]")
		addresses := allocated(l, pool, 2)
		l.WaitCondition(pool, "Programmed", true, "")
		pods := []*lab.Pod{
			l.AddPod(pool+"-0", l.Nodes[0]), l.AddPod(pool+"-1", l.Nodes[1]), l.StartPod(lab.PodSpec{Name: pool + "-2", Node: l.Nodes[2], NotReady: true}),
		}
		l.WaitReady(pool)
		for _, pod := range pods {
			waitSendsFrom(t, pod, partner, addresses)
		}
		flows := callOut(t, partner, pods...)
		l.Controller.Restart()
		l.WaitOurs()
		ask(t, "after the controller's restart", flows)
	}

	expose(l, "old", `~egress: "true"`, "ports: [{port: 25}]")
	l.Patch("services", "old", "{spec: {ipFamilyPolicy: SingleStack}}")
	addresses := allocated(l, "old", 1)
	pod := l.AddPod("old", l.Nodes[0])
	waitSendsFrom(t, pod, partner, addresses)
	if answer, err := pod.Probe(lab.TCP, partner.V6, 25); err == nil {
		t.Errorf("in a family that its Service lacks, the pod called out from %s", answer.Source)
	}
}

// Two PBXs register from 5060, which is a listener of both.
func TestTwoPodsCallOnePartnerFromAListenersPort(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	partner := l.Outside
	partner.AnswerProbes()
	expose(l, "pbx", `~egress: "true"`, "ports: [{port: 5060, protocol: UDP}]")
	addresses := allocated(l, "pbx", 2)
	l.WaitCondition("pbx", "Programmed", true, "")
	var flows []*lab.Flow
	for i, node := range append(l.Nodes, l.Nodes[0]) {
		pod := l.StartPod(lab.PodSpec{Name: fmt.Sprint("pbx-", i), Node: node, Silent: true})
		waitSendsFrom(t, pod, partner, addresses)
		for _, n := range l.Nodes {
			n.WaitPods(pod)
		}
		flows = append(flows, pod.FromPort(5060).Dial(lab.UDP, partner.V4, 5060))
		if answer, err := flows[i].Ask(); err != nil || answer.Source.Addr() != addresses[0] || (answer.Source.Port() == 5060) != (i == 0) {
			t.Errorf("%s on %s: %+v, %v", pod.Name, node, answer, err)
		}
	}
	ask(t, "once all have called", flows)
}
