package kernel

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

const sipPorts = "{name: sip-udp, port: 5060, protocol: UDP}, {name: sip-tcp, port: 5060, protocol: TCP}"

// servesRange checks a SIP Service whose one pod may be on either node.
func (c *cluster) servesRange(vip netip.Addr, pod *lab.Pod, seesClient bool) {
	c.t.Helper()
	c.reaches(c.Outside.Padded(3000), lab.TCP, vip, 5060, pod, 5060)
	c.reaches(c.Outside.Padded(3000), lab.UDP, vip, 5060, pod, 5060)
	ports := []uint16{32767}
	for port := uint16(16384); port < 32767; port += 257 {
		ports = append(ports, port)
	}
	for _, port := range ports {
		answer := c.Outside.Answers(lab.UDP, vip, port)
		if answer.Pod != pod.Name || answer.Port != port || seesClient != (answer.Source.Addr() == c.Outside.AddrFor(vip)) {
			c.t.Fatalf("port %d of %s gave %+v", port, vip, answer)
		}
	}
	c.refuses(lab.UDP, vip, 16383)
	c.refuses(lab.UDP, vip, 32768)
	c.refuses(lab.TCP, vip, 20000)
}

func (c *cluster) speaksFrom(pod *lab.Pod, vip netip.Addr) {
	c.t.Helper()
	captured := c.Outside.From(1).CaptureUDP()
	c.Eventually(func() error {
		_, _ = pod.FromPort(20002).Probe(lab.UDP, c.Outside.From(1).AddrFor(vip), 7) // Nobody answers.
		if seen := captured(); !slices.ContainsFunc(seen, func(d lab.Datagram) bool { return d.From == netip.AddrPortFrom(vip, 20002) }) {
			return fmt.Errorf("%s has not sent from %s: %v", pod.Name, vip, seen)
		}
		return nil
	})
}

// nearThenFar serves a Service from a pod on the guest, and then from one on the other node.
func (c *cluster) nearThenFar(name string, farSeesClient bool, annotations ...string) {
	near := c.AddPod(name+"-0", c.guest.Node)
	vips := c.service(name, sipPorts, append(annotations, "ports=16384-32767/udp")...)
	for _, vip := range vips {
		c.servesRange(vip, near, true)
		c.speaksFrom(near, vip)
	}
	far := c.AddPod(name+"-1", c.other)
	// A client that asked any sooner would keep the first pod.
	c.Eventually(func() error {
		members := c.guest.shell("nft list set ip lb-controller members; nft list set ip6 lb-controller members")
		if !strings.Contains(members, far.V4.String()) || !strings.Contains(members, far.V6.String()) {
			return fmt.Errorf("the guest does not forward to %s yet", far.Name)
		}
		return nil
	})
	for _, vip := range vips {
		pods := map[string]bool{}
		for i := 2; i < lab.Sources && len(pods) < 2; i++ {
			pods[c.Outside.From(i).WaitAnswer(lab.UDP, vip, 20000).Pod] = true
		}
		equal(c.t, "the pods that the clients of "+vip.String()+" reach", len(pods), 2)
	}
	near.Remove()
	for _, vip := range vips {
		c.servesRange(vip, far, farSeesClient)
	}
}

func (c *cluster) readmeService() { c.nearThenFar("sip", true) }

func (c *cluster) nat() { c.nearThenFar("media", false, "forwarding=nat") }

func (c *cluster) settings() {
	pods := []*lab.Pod{c.AddPod("game-0", c.guest.Node), c.AddPod("game-1", c.other)}
	for _, mode := range []string{"nat", "direct"} {
		vips := c.service("game", "{port: 80}", "ports=7001-7200->9001-9200/udp", "ports-per-pod=100", "forwarding="+mode)
		c.Patch("services", "game", "{spec: {loadBalancerSourceRanges: [198.51.100.120/31, '2001:db8:2::120/127']}}")
		for _, vip := range vips {
			for port, pod := range map[uint16]*lab.Pod{7001: pods[0], 7100: pods[0], 7101: pods[1], 7200: pods[1]} {
				c.reaches(c.Outside.From(1), lab.UDP, vip, port, pod, port+2000)
			}
			c.Eventually(func() error {
				answer, err := c.Outside.Probe(lab.UDP, vip, 7150)
				if err == nil && (answer.Source.Addr() == c.Outside.AddrFor(vip)) != (mode == "direct") {
					err = fmt.Errorf("in %s the other node's pod sees %s", mode, answer.Source)
				}
				return err
			})
			c.Outside.From(2).WaitNoAnswer(lab.UDP, vip, 7001, 7200)
		}
	}
}

// sctp has both ends in the guest, since this machine's kernel may have no SCTP.
func (c *cluster) sctp() {
	pod := c.StartPod(lab.PodSpec{Name: "diameter", Node: c.guest.Node, Silent: true})
	client := []netip.Addr{netip.MustParseAddr("192.0.2.99"), netip.MustParseAddr("2001:db8:1::99")}
	c.guest.shell(`
		ip -batch - <<-END
			netns add pod
			link add to-pod up type veth peer name eth0 netns pod
			addr add 169.254.2.1/32 dev to-pod
			addr add fe80::1/64 dev to-pod nodad
			route add %[1]s dev to-pod
			route add %[2]s dev to-pod
		END
		ip -n pod -batch - <<-END
			link set eth0 up
			addr add %[1]s dev eth0
			addr add %[2]s dev eth0 nodad
			route add default via 169.254.2.1 dev eth0 onlink
			route add ::/0 via fe80::1 dev eth0
		END
		ip -n client -batch - <<-END
			link set eth3 up
			addr add %[3]s/24 dev eth3
			addr add %[4]s/64 dev eth3 nodad
		END`, pod.V4, pod.V6, client[0], client[1])
	for _, address := range []netip.Addr{pod.V4, pod.V6} {
		for _, port := range []uint16{3869, 36412} {
			must(c.t, c.guest.call("Serve", Socket{"pod", unix.IPPROTO_SCTP, netip.AddrPortFrom(address, port)}, new(bool)))
		}
	}
	for _, mode := range []string{"nat", "direct"} {
		vips := c.service("diameter", "{port: 3868, targetPort: 3869, protocol: SCTP}", "ports=36400-36499/sctp", "forwarding="+mode)
		c.Eventually(func() error {
			if lb := c.LoadBalancer("diameter"); string(lb.Spec.Forwarding) != mode || lb.Status.ProgrammedGeneration != lb.Generation {
				return fmt.Errorf("the guest has not taken up %s", mode)
			}
			return nil
		})
		for i, vip := range vips {
			for _, port := range []uint16{3868, 36412} {
				equal(c.t, "the SCTP client in "+mode, c.askFromGuest(unix.IPPROTO_SCTP, vip, port), client[i].String())
			}
		}
	}
}

func (c *cluster) askFromGuest(protocol int, to netip.Addr, port uint16) (answer string) {
	c.t.Helper()
	c.Eventually(func() error {
		return c.guest.call("Ask", Socket{"client", protocol, netip.AddrPortFrom(to, port)}, &answer)
	})
	return answer
}

func (c *cluster) savedRuleset() {
	c.guest.shell("nft list ruleset | unshare --net nft -f -")
}
