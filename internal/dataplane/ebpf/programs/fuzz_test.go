package programs

import (
	"bytes"
	"errors"
	"flag"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

var (
	fuzzSeed   = flag.Uint64("seed", 1, "the seed of the packet fuzzer")
	fuzzRounds = flag.Int("rounds", 1000, "how many flows the packet fuzzer tries in each family")
)

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// damage cuts a frame short, pads it, or changes bytes of its headers. Some frames it leaves whole.
func damage(r *rand.Rand, frame []byte) []byte {
	for range r.IntN(4) {
		if len(frame) == ethernetSize {
			break
		}
		i := ethernetSize + r.IntN(min(len(frame)-ethernetSize, oneOf(r, 12, 64, 140)))
		switch r.IntN(8) {
		case 0:
			frame = frame[:i]
		case 1:
			frame = append(frame, make([]byte, r.IntN(9))...)
		case 2, 3:
			frame[i] ^= 1 << r.IntN(8)
		case 4:
			frame[i] -= byte(r.IntN(24))
		default:
			frame[i] = oneOf[byte](r, 0, 1, 3, 8, tcp, udp, sctp, 43, 44, 58, 60, 128, 129, 0x44, 0x4f, 0xff)
		}
	}
	return frame
}

// variants gives packets that belong with one of a flow.
func variants(r *rand.Rand, p packet) []packet {
	p.flags = oneOf[uint8](r, syn, ack, ack, syn|ack, fin|ack, rst)
	refusal := p.reply().refusedBy(p.from.Addr()).with(func(e *packet) { e.quoted, e.mtu = 20+r.IntN(80), oneOf(r, 0, 1300) })
	return []packet{p, p, p.fragment(0, 24), p.fragment(24, 200), refusal}
}

func TestDamagedPacketsFareAsInTheModel(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.settings.Patience = 0
		n.remove(n.Inside, NewPrefixKey(n.pods))
		n.serve(n.pod)
		n.listen(n.service, 0, 0, 0, 0, 0)
		n.put(n.Identities, PortKeys(n.pod, 0, 0, 0)[0], Identity{Address: n.service.As16()})
		n.put(n.Addresses, n.secondService.As16(), Address{})
		n.put(n.Listeners, PortKeys(n.secondService, 0, 0, 0)[0], Listener{Service: serviceID + 1, PodSet: setID + 1})
		n.put(n.Pods, PodKey{PodSet: setID + 1, Pod: n.neighbourPod.As16()}, Pod{Node: n.neighbour.As16()})
		n.put(n.PodSets, uint64(setID+1), PodSet{Outside: n.table([]netip.Addr{n.neighbourPod})})

		r, outcomes := rand.New(rand.NewPCG(*fuzzSeed, 0)), map[string]int{}
		m := &model{hosts: n.hosts}
		try := func(round int, inbound bool, p packet) {
			frame := damage(r, p.frame(routerMAC, [6]byte{}))
			got, after, err := run(pick(inbound, n.LbcIn, n.LbcOut), frame, 0)
			if errors.Is(err, unix.EINVAL) && len(frame) < ethernetSize+pick(p.ipv6(), 40, 20) {
				return // Newer kernels do not run a program on less than an IP header.
			}
			must(n.t, err)
			var verdict int32
			var want []byte
			if inbound {
				verdict, want = m.in(slices.Clone(frame), false)
			} else {
				verdict, want = m.out(slices.Clone(frame))
			}
			if got != verdict || verdict != dropped && !bytes.Equal(after, want) {
				n.t.Fatalf("-seed %d, round %d, inbound %t: verdict %d, want %d; drops %v\nsent %x\n got %x\nwant %x",
					*fuzzSeed, round, inbound, got, verdict, n.drops(), frame[ethernetSize:], after[ethernetSize:], want[min(len(want), ethernetSize):])
			}
			outcomes[map[int32]string{dropped: "dropped", stolen: "stolen", redirected: "steered", passed: pick(bytes.Equal(after, frame), "untouched", "translated")}[got]]++
		}
		for round := range *fuzzRounds {
			// The model evicts nothing.
			if round%50 == 0 {
				n.empty(n.Flows)
				n.empty(n.RecentFlows)
				n.empty(n.Fragments)
				m.flows, m.fragments = map[flowName]flowState{}, map[fragmentName]bool{}
			}
			outer := packet{
				protocol: oneOf[uint8](r, tcp, tcp, udp, udp, sctp, ping, gre), id: uint16(round), options: r.IntN(4) == 0,
				from: at(n.client, uint16(1024+r.IntN(60000))), to: at(oneOf(r, n.service, n.service, n.secondService), oneOf[uint16](r, 80, 443)),
			}.sized(100 + r.IntN(50))
			outer.noChecksum = outer.protocol == udp && r.IntN(4) == 0
			outer.from = pick(outer.protocol == ping, at(n.client, 0), outer.from)
			inner := outer.toward(at(n.pod, pick(outer.to.Port() == 80 && outer.protocol != ping, 8080, outer.to.Port())))
			for range 8 {
				switch p := oneOf(r, variants(r, outer)...); r.IntN(5) {
				case 0, 1:
					try(round, true, p)
				case 2:
					try(round, true, p.wrapped(wrapSteered, n.far, n.self))
				default:
					try(round, false, oneOf(r, variants(r, inner.reply())...))
				}
			}
		}
		for _, outcome := range []string{"dropped", "stolen", "steered", "untouched", "translated"} {
			if outcomes[outcome] < *fuzzRounds/10 {
				n.t.Errorf("too few packets were %s: %v", outcome, outcomes)
			}
		}
	})
}
