package forward

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

func TestDirectKeepsNoStateAndOutlivesItsEntryNode(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a2 b2 a3", 8080)
		s := newService("s", direct, "spec:80->8080/tcp 1000-1999/udp", "a2 b2")
		r.apply(s)
		pods := map[net.Conn]answer{}
		for n := 1; n <= 20; n++ {
			conn := r.client(f, n).connect(t, "tcp", vip.at(f, 80))
			pods[conn] = askOn(t, conn)
		}
		check := func(when string) {
			for conn, first := range pods {
				equal(t, "the answer "+when, askOn(t, conn), first)
			}
		}
		r.enterAt(2)
		check("through another node")
		s.pods = "a2 b2 a3"
		r.apply()
		check("after a scale-up")
		r.enterAt(1)
		check("through the pods' node, which has heard them answer")
		for _, node := range r.nodes {
			equal(t, "conntrack entries on "+node.name, fmt.Sprint(node.flows(t, outsider(1)[f])), "[]")
		}
	})
}

// narrow puts a 1,300-byte hop on a host's route, until the test ends.
func (r *rig) narrow(h *host, to netip.Prefix, via netip.Addr) {
	route := fmt.Sprint(to.Masked(), " via ", via)
	h.IP(r.t, "route replace "+route+" mtu lock 1300")
	r.t.Cleanup(func() {
		h.IP(r.t, "route replace "+route)
		r.forgetMTUs()
	})
}

func (r *rig) forgetMTUs() {
	for _, learner := range []*host{r.outside, r.pods["a2"]} {
		learner.IP(r.t, "route flush cache")
		learner.Run(r.t, "ip", "-6", "route", "flush", "cache")
	}
}

func TestPathMTU(t *testing.T) {
	hops := map[string]func(*rig, family){
		"towards the client": func(r *rig, f family) {
			r.narrow(r.router, netip.PrefixFrom(outsider(1)[f], 24+40*int(f)), pair("100.64.0.2", "2001:db8:a::2")[f])
		},
		"towards the pod": func(r *rig, f family) {
			r.narrow(r.entry, netip.PrefixFrom(r.pods["a2"].addrs[f], 24+40*int(f)), r.nodes[1].addrs[f])
		},
	}
	for name, narrow := range hops {
		for _, protocol := range []string{"tcp", "udp"} {
			t.Run(name+" "+protocol, func(t *testing.T) {
				eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
					r.serve("a2 a3", 5080)
					s := newService("sip", mode, "spec:5060->5080/tcp+udp 16384-32767/udp", "a2")
					r.apply(s)
					narrow(r, f)
					conn := r.client(f, 1).connect(t, protocol, vip.at(f, 5060))
					askOn(t, conn)
					s.pods = "a2- a3" // Errors must follow the client's memory, not the hash.
					r.apply()
					if protocol == "tcp" {
						_, err := exchange(conn, 3000, patience)
						must(t, err)
						return
					}
					// Nothing sends a datagram again, and the first is what finds the hop.
					testenv.Eventually(t, patience, func() error {
						_, err := exchange(conn, 3000, silence/2)
						return err
					})
				})
			})
		}
	}
}

// checkError waits for a port unreachable, and checks that it quotes a datagram between these two.
func checkError(t *testing.T, conn net.PacketConn, from, to netip.AddrPort) (sender netip.Addr) {
	t.Helper()
	f := familyOf(from.Addr())
	message, sender := receive(t, conn, func(m []byte) bool { return m[0] == [2]byte{3, 1}[f] })
	quote := message[8:]
	want := append(from.Addr().AsSlice(), to.Addr().AsSlice()...)
	want = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(want, from.Port()), to.Port())
	if got := quote[[2]int{12, 8}[f]:][:len(want)]; !bytes.Equal(got, want) {
		t.Errorf("the error quotes %x, want %x", got, want)
	}
	if f == 0 {
		equal(t, "the ICMP checksum's error", internetChecksum(message), 0)
		equal(t, "the quoted checksum's error", internetChecksum(quote[:20]), 0)
	}
	return sender
}

func TestDirectErrorsNameNoPod(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		pod, peer := r.pods["a2"], r.outside.addrs.at(f, 4000)
		r.apply(newService("s", direct, "100-109->200-209/udp", "a2"))
		atClient, atPod := r.outside.listenRaw(t, f, icmpOf(f)), pod.listenRaw(t, f, icmpOf(f))

		r.outside.from(f, peer.Port()).isRefused(t, "udp", vip.at(f, 105))
		equal(t, "the error's source", checkError(t, atClient, peer, vip.at(f, 105)), vip[f])

		pod.from(f, 205).isRefused(t, "udp", peer)
		checkError(t, atPod, pod.addrs.at(f, 205), peer)
	})
}

func TestDirectStreamFollowsANewTargetPortAtOnce(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a2", 1000, 2000)
		r.apply(newService("s", direct, "1000-1009/udp", "a2"))
		conn := r.client(f, 1).connect(t, "udp", vip.at(f, 1000))
		equal(t, "the pod's port", askOn(t, conn).port, 1000)
		// The first packet of each version leaves a verdict, which the next one goes by.
		r.apply(newService("s", direct, "1000-1009->2000-2009/udp", "a2"))
		for range 2 {
			equal(t, "the pod's port after the edit", askOn(t, conn).port, 2000)
		}
	})
}
