package dataplanetest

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

func (b behaviour) DirectOutlivesItsEntryNode(t *testing.T) {
	if !b.driver.Programs {
		return // As nat it does not.
	}
	b.threeNodes().EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Serve("a2 b2 a3", 8080)
		s := NewService("s", direct, "spec:80->8080/tcp 1000-1999/udp", "a2 b2")
		r.Apply(s)
		pods := map[net.Conn]Answer{}
		for n := 1; n <= 20; n++ {
			conn := r.Client(f, n).Connect(t, "tcp", VIP.At(f, 80))
			pods[conn] = AskOn(t, conn)
		}
		check := func(when string) {
			for conn, first := range pods {
				Equal(t, "the answer "+when, AskOn(t, conn), first)
			}
		}
		r.EnterAt(2)
		check("through another node")
		s.Pods = "a2 b2 a3"
		r.Apply()
		check("after a scale-up")
		r.EnterAt(1)
		check("through the pods' node, which has heard them answer")
	})
}

// narrow puts a 1,300-byte hop on a host's route, until the test ends.
func (r *Rig) narrow(h *Host, to netip.Prefix, via netip.Addr) {
	route := fmt.Sprint(to.Masked(), " via ", via)
	h.IP(r.t, "route replace "+route+" mtu lock 1300")
	r.t.Cleanup(func() {
		h.IP(r.t, "route replace "+route)
		r.ForgetMTUs()
	})
}

// ForgetMTUs undoes path MTU discovery.
func (r *Rig) ForgetMTUs() {
	for _, learner := range []*Host{r.Outside, r.Pods["a2"]} {
		learner.IP(r.t, "route flush cache")
		learner.Run(r.t, "ip", "-6", "route", "flush", "cache")
	}
}

func (b behaviour) PathMTU(t *testing.T) {
	hops := map[string]func(*Rig, Family){
		"towards the client": func(r *Rig, f Family) {
			r.narrow(r.Router, netip.PrefixFrom(Outsider(1)[f], 24+40*int(f)), Pair("100.64.0.2", "2001:db8:a::2")[f])
		},
		"towards the pod": func(r *Rig, f Family) {
			r.narrow(r.Entry, netip.PrefixFrom(r.Pods["a2"].Addrs[f], 24+40*int(f)), r.Nodes[1].Addrs[f])
		},
	}
	for name, narrow := range hops {
		for _, protocol := range []string{"tcp", "udp"} {
			t.Run(name+" "+protocol, func(t *testing.T) {
				b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
					r.Serve("a2 a3", 5080)
					s := NewService("sip", mode, "spec:5060->5080/tcp+udp 16384-32767/udp", "a2")
					r.Apply(s)
					narrow(r, f)
					conn := r.Client(f, 1).Connect(t, protocol, VIP.At(f, 5060))
					AskOn(t, conn)
					s.Pods = "a2- a3" // Errors must follow the client's memory, not the hash.
					r.Apply()
					if protocol == "tcp" {
						_, err := Exchange(conn, 3000, Patience)
						Must(t, err)
						return
					}
					// Nothing sends a datagram again, and the first is what finds the hop.
					testenv.Eventually(t, Patience, func() error {
						_, err := Exchange(conn, 3000, Silence/2)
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
		Equal(t, "the ICMP checksum's error", internetChecksum(message), 0)
		Equal(t, "the quoted checksum's error", internetChecksum(quote[:20]), 0)
	}
	return sender
}

func (b behaviour) DirectErrorsNameNoPod(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		pod, peer := r.Pods["a2"], r.Outside.Addrs.At(f, 4000)
		if !b.driver.Programs {
			r.EnterAt(1) // As nat, a pod sends from the address only on the node that announces.
		}
		r.Apply(NewService("s", direct, "100-109->200-209/udp", "a2"))
		atClient, atPod := r.Outside.ListenRaw(t, f, icmpOf(f)), pod.ListenRaw(t, f, icmpOf(f))

		r.Outside.From(f, peer.Port()).IsRefused(t, "udp", VIP.At(f, 105))
		Equal(t, "the error's source", checkError(t, atClient, peer, VIP.At(f, 105)), VIP[f])

		pod.From(f, 205).IsRefused(t, "udp", peer)
		checkError(t, atPod, pod.Addrs.At(f, 205), peer)
	})
}

func (b behaviour) DirectStreamFollowsANewTargetPortAtOnce(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Serve("a2", 1000, 2000)
		r.Apply(NewService("s", direct, "1000-1009/udp", "a2"))
		conn := r.Client(f, 1).Connect(t, "udp", VIP.At(f, 1000))
		Equal(t, "the pod's port", AskOn(t, conn).Port, 1000)
		r.Apply(NewService("s", direct, "1000-1009->2000-2009/udp", "a2"))
		for range 2 {
			Equal(t, "the pod's port after the edit", AskOn(t, conn).Port, 2000)
		}
	})
}
