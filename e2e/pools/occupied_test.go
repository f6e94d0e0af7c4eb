package pools_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// plugHost puts a machine that is no part of the cluster on the LAN, and returns its MAC address.
func plugHost(t *testing.T, l *lab.Lab, cidrs ...string) (host *testenv.Namespace, mac string) {
	host = testenv.NewNamespace(t, "printer")
	l.Switch.Plug(t, host, "eth0", cidrs...)
	return host, strings.Fields(host.Run(t, "ip", "-brief", "link", "show", "eth0"))[2]
}

func giveStatus(l *lab.Lab, key string, address netip.Addr) {
	l.Patch("services", key, fmt.Sprintf("{status: {loadBalancer: {ingress: [{ip: %q}]}}}", address), "status")
}

func TestPoolOverTheWholeLANTakesNothingInUse(t *testing.T) {
	l := lab.Start(t, small)
	printer, mac := plugHost(t, l, "192.0.2.2/24", "2001:db8:1::2/64")
	service{key: "theirs", spec: "loadBalancerClass: example.com/lb"}.apply(l)
	giveStatus(l, "theirs", addr("192.0.2.3"))
	l.Apply(announceAll)
	applyPool(l, "lan", `addresses: [192.0.2.1/24, "2001:db8:1::/64"]`)

	service{key: "a", ports: rtp, spec: "ipFamilyPolicy: RequireDualStack"}.serve(l)
	if err := has(l, "a", addr("192.0.2.4"), addr("2001:db8:1::3"))(); err != nil {
		t.Fatal(err)
	}
	if got := (service{key: "b", ports: rtp}).serve(l); got != addr("192.0.2.6") {
		t.Fatalf("the second Service has %s", got)
	}

	for i, asked := range []struct{ address, why string }{
		{"192.0.2.0", "network address"}, {"192.0.2.255", "broadcast"}, {"192.0.2.1", "gateway"}, {"192.0.2.5", "API server"},
		{"192.0.2.3", "default/theirs"}, {"192.0.2.2", mac}, {"2001:db8:1::2", mac}, {"2001:db8:1::", "network address"},
	} {
		s := service{key: fmt.Sprint("asks", i), ports: rtp, addresses: asked.address, spec: "ipFamilyPolicy: RequireDualStack"}.apply(l)
		l.WaitCondition(s.key, "Allocated", false, "AddressInUse", asked.address, asked.why)
	}

	// An address comes free when whoever had it goes.
	printer.IP(t, "addr del 192.0.2.2/24 dev eth0")
	l.Delete("services", "theirs")
	l.WaitCondition("asks4", "Allocated", true, "", "192.0.2.3")
	l.WaitCondition("asks5", "Allocated", true, "", "192.0.2.2")
}

func TestHostThatComesAfterTheProbeIsNoticed(t *testing.T) {
	l := lab.Start(t, small)
	l.Apply(lab.Layer2)
	service{key: "a", ports: rtp}.serve(l)
	plugHost(t, l, "192.0.2.201/24")
	l.Eventually(func() error {
		pool, err := lab.Get[v1beta1.IPAddressPool](l, "ipaddresspools", "lan")
		if err == nil && pool.Status.AvailableIPv4 != 48 {
			err = fmt.Errorf("%d of 50 addresses count as free", pool.Status.AvailableIPv4)
		}
		return err
	})

	writes := l.RecordWrites()
	if got := (service{key: "b", ports: rtp}).serve(l); got != addr("192.0.2.202") {
		t.Errorf("the Service has %s", got)
	}
	if err := none(writes().To("addressprobes")); err != nil {
		t.Errorf("the address was not probed ahead: %v", err)
	}
}

func TestAnotherNodeProbesForOneThatHangs(t *testing.T) {
	l := lab.Start(t, small)
	l.Apply(announceAll)
	plugHost(t, l, "192.0.2.200/24")
	applyPool(l, "other", "addresses: [192.0.2.240]")
	service{key: "first", ports: rtp}.serve(l)
	l.Nodes[0].Speaker.Freeze()
	applyPool(l, "lan", "addresses: [192.0.2.200-192.0.2.209]")
	service{key: "a", ports: rtp}.apply(l)
	l.Eventually(has(l, "a", addr("192.0.2.201")))
}

func TestAddressGivenBeforeAnySpeakerRanIsProbedBeforeItIsUsed(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2, Proxy: lab.NoProxy, Manual: true})
	_, mac := plugHost(t, l, "192.0.2.200/24")
	l.Apply(lab.Layer2)
	for _, name := range []string{"a", "b"} {
		l.AddPod(service{key: name, annotations: "lb-controller.dev/forwarding: nat"}.apply(l).key, l.Nodes[0])
	}
	l.Controller.Start()
	l.Eventually(has(l, "a", addr("192.0.2.200")))
	l.Eventually(has(l, "b", addr("192.0.2.201")))
	if mode := l.Service("a").Status.LoadBalancer.Ingress[0].IPMode; *mode != corev1.LoadBalancerIPModeProxy {
		t.Errorf("kube-proxy is told to take an address that a host has: ipMode is %s", *mode)
	}

	l.LAN.Run(t, "ping", "-c1", "192.0.2.200")
	l.StartOurs()
	comesToReach(l, lab.TCP, addr("192.0.2.202"), 80, "a")
	comesToReach(l, lab.TCP, addr("192.0.2.201"), 80, "b")
	if neighbour := l.LAN.Run(t, "ip", "neigh", "show", "192.0.2.200"); !strings.Contains(neighbour, mac) {
		t.Errorf("the host's address was announced: the client now has %s", neighbour)
	}
	l.WaitReady("b")
	if mode := l.Service("b").Status.LoadBalancer.Ingress[0].IPMode; *mode != corev1.LoadBalancerIPModeVIP {
		t.Errorf("after the probe ipMode is %s", *mode)
	}
}

func TestAdoptedAddressKeepsServing(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 3, Manual: true})
	owner := l.Nodes[1]
	applyPool(l, "lan", fmt.Sprintf("addresses: [%s, 192.0.2.200-192.0.2.209]", owner.V4))
	l.Apply(announceAll)
	services := []struct {
		service
		address netip.Addr
	}{
		{service{key: "web", port: 80, addresses: owner.V4.String(), sharingKey: "k"}, owner.V4},
		{service{key: "dns", port: 53, sharingKey: "k", annotations: "lb-controller.dev/forwarding: nat"}, owner.V4},
		// kube-vip shares an address with no key.
		{service{key: "mail", port: 25}, addr("192.0.2.205")},
		{service{key: "imap", port: 143}, addr("192.0.2.205")},
		{service{key: "stray", port: 80}, addr("192.0.2.230")},
	}
	for _, s := range services {
		l.AddPod(s.apply(l).key, l.Nodes[0])
		giveStatus(l, s.key, s.address)
	}
	sshd, err := owner.Listen("tcp", ":22")
	if err != nil {
		t.Fatal(err)
	}
	defer sshd.Close()
	seen := watchAddresses(t, l)
	l.StartOurs()
	for _, s := range services {
		l.WaitReady(s.key)
		comesToReach(l, lab.TCP, s.address, uint16(s.port), s.key)
	}
	l.WaitCondition("web", "Degraded", true, "AddressOccupied", "node's own")
	restartsQuietly(l)

	for _, client := range []lab.Client{l.LAN, l.Nodes[0].Client} {
		l.Eventually(func() error {
			conn, err := client.DialContext(t.Context(), "tcp", netip.AddrPortFrom(owner.V4, 22).String())
			if err == nil {
				err = conn.Close()
			}
			return err
		})
	}
	l.Consistently(time.Second, func() error {
		if answerers := l.Answerers(owner.V4); slices.ContainsFunc(answerers, func(n *lab.Node) bool { return n != owner }) {
			return fmt.Errorf("%v answer for the address of %s", answerers, owner)
		}
		return nil
	})
	history := seen()
	for _, s := range services {
		if got := history[s.key]; !slices.Equal(got, []netip.Addr{s.address}) {
			t.Errorf("%s had the addresses %v, want only %s", s.key, got, s.address)
		}
	}
}
