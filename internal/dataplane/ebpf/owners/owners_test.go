package owners

import (
	"encoding/binary"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func claims(from, to int) map[Claim]bool {
	out := map[Claim]bool{}
	for i := from; i < to; i++ {
		c := Claim{Pod: Pod{15: 1}}
		binary.BigEndian.PutUint32(c.Key[12:], uint32(i))
		out[c] = true
	}
	return out
}

// pair is two speakers, of which the first has the claims.
type pair struct {
	ledgers [2]*Ledger
	loss    float64
	random  *rand.Rand
	sent    int
}

func newLedger(limit int) *Ledger { return NewLedger(limit, func(Key) {}) }

func newPair(seed uint64) *pair {
	return &pair{ledgers: [2]*Ledger{newLedger(1e6), newLedger(1e6)}, random: rand.New(rand.NewPCG(seed, 0))}
}

func (p *pair) send(from int, messages ...Message) {
	for _, m := range messages {
		if p.sent++; p.random.Float64() >= p.loss {
			p.send(1-from, p.ledgers[1-from].Receive("peer", m)...)
		}
	}
}

func (p *pair) knows(want map[Claim]bool) bool {
	for c := range want {
		if pod, _ := p.ledgers[1].Owner(c.Key); pod != c.Pod {
			return false
		}
	}
	return p.ledgers[1].Len() == len(want)
}

func TestLossMendsItself(t *testing.T) {
	for seed := range uint64(20) {
		p := newPair(seed)
		p.loss = 0.1
		for step := range 3 {
			want := claims(step*700, step*700+1000)
			p.send(0, p.ledgers[0].Claim(want)...)
			for hellos := 0; !p.knows(want); hellos++ {
				if hellos == 20 {
					t.Fatalf("seed %d: the peer has %d claims of %d", seed, p.ledgers[1].Len(), len(want))
				}
				p.send(0, p.ledgers[0].Hello(false))
			}
		}
	}
}

func TestOnlyAHelloShowsThatNoClaimIsMissing(t *testing.T) {
	p := newPair(0)
	added, hello := p.ledgers[0].Claim(claims(0, 100)), p.ledgers[0].Hello(false)
	if p.ledgers[1].HasAll("peer", added[0]) || p.ledgers[1].HasAll("peer", hello) {
		t.Error("it has all claims before it has any")
	}
	if p.send(0, hello); !p.ledgers[1].HasAll("peer", hello) {
		t.Error("it lacks claims after they were repeated")
	}
}

func TestAtRestAHelloIsAll(t *testing.T) {
	p := newPair(0)
	p.send(0, p.ledgers[0].Claim(claims(0, 1000))...)
	p.sent = 0
	p.send(0, append(p.ledgers[0].Claim(claims(0, 1000)), p.ledgers[0].Hello(false))...)
	if p.sent != 1 {
		t.Errorf("%d messages were sent", p.sent)
	}
}

func TestAStartingSpeakerLearnsAtOnceAndLosesNothingOnTheWay(t *testing.T) {
	p, want := newPair(0), claims(100, 1000)
	p.ledgers[0].Claim(want)
	p.ledgers[1] = NewLedger(1e6, func(key Key) {
		if _, ok := p.ledgers[1].Owner(key); !ok && want[Claim{key, Pod{15: 1}}] {
			t.Fatal("a claim that still holds was dropped")
		}
	})
	for c := range claims(0, 500) {
		p.ledgers[1].Restore("peer", c)
	}
	if p.send(1, p.ledgers[1].Hello(true)); !p.knows(want) {
		t.Errorf("the speaker has %d claims of %d", p.ledgers[1].Len(), len(want))
	}
}

func TestRivalClaimsAndTheLimit(t *testing.T) {
	l := newLedger(2)
	l.Restore("b", Claim{Pod: Pod{2}})
	l.Restore("a", Claim{Pod: Pod{1}})
	l.Restore("c", Claim{Key: Key{1}})
	if pod, _ := l.Owner(Key{}); pod != (Pod{1}) || l.Len() != 2 {
		t.Errorf("the owner is %v, of %d claims", pod, l.Len())
	}
	l.Forget("a")
	if pod, _ := l.Owner(Key{}); pod != (Pod{2}) {
		t.Errorf("the owner is %v after its rival has left", pod)
	}
}

func TestOnlyAnIntactDatagramOpens(t *testing.T) {
	sealer, _ := NewSealer([]byte("one"))
	other, _ := NewSealer([]byte("two"))
	l := newLedger(0)
	l.Basis = 3
	for _, m := range append(l.Claim(claims(0, 20)), l.Hello(true), Unable(), Message{kind: ask, buckets: 5}, SteerReports(slices.Repeat([]uint64{9}, 200))[0]) {
		sent := Envelope{From: strings.Repeat("n", 253), Stamp: 7, Message: m}
		datagram := sealer.Seal(sent)
		if got, _ := sealer.Open(datagram); !reflect.DeepEqual(got, sent) || len(datagram) > 1280-48 {
			t.Errorf("sent %+v in %d bytes, and got %+v", sent, len(datagram), got)
		}
		if _, ok := other.Open(datagram); ok {
			t.Error("another key opens it")
		}
		for i := range datagram {
			datagram[i]++
			_, changed := sealer.Open(datagram)
			datagram[i]--
			if _, cut := sealer.Open(datagram[:i]); changed || cut {
				t.Fatalf("it opens when changed or cut at byte %d", i)
			}
		}
	}
}
