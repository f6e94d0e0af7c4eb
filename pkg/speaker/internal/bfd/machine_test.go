package bfd

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/internal/config"
)

var fast = config.BFD{Receive: 50 * time.Millisecond, Transmit: 50 * time.Millisecond, Multiplier: 3}

// speak delivers one periodic packet, and the answer if it was a poll.
func speak(from, to *machine) {
	if from.silent() {
		return
	}
	p := from.packet(false)
	to.receive(p)
	if p.poll {
		from.receive(to.packet(true))
	}
}

func converse(a, b *machine) {
	for range 6 {
		speak(a, b)
		speak(b, a)
	}
}

func connected(t *testing.T) (a, b *machine) {
	a, b = newMachine(1, fast), newMachine(2, fast)
	converse(a, b)
	if a.state != Up || b.state != Up {
		t.Fatalf("the states are %v and %v", a.state, b.state)
	}
	return a, b
}

func TestTransitions(t *testing.T) {
	// RFC 5880, section 6.2: the next state, by our own and then by the one received.
	next := map[State][4]State{
		AdminDown: {AdminDown, AdminDown, AdminDown, AdminDown},
		Down:      {Down, Init, Up, Down},
		Init:      {Down, Init, Up, Up},
		Up:        {Down, Down, Up, Up},
	}
	for own, row := range next {
		for received, want := range row {
			m := newMachine(1, fast)
			m.state = own
			m.receive(packet{state: State(received), mine: 2, multiplier: 3})
			failed := own == Up && State(received) == Down
			if m.state != want || (m.failures > 0) != failed {
				t.Errorf("%v on hearing %v: %v with %d failures, want %v", own, State(received), m.state, m.failures, want)
			}
		}
	}
}

func TestSilenceIsAFailure(t *testing.T) {
	a, _ := connected(t)
	if a.interval() != 50*time.Millisecond || a.detectionTime() != 150*time.Millisecond {
		t.Errorf("the interval is %v and the detection time %v", a.interval(), a.detectionTime())
	}
	a.expire()
	p := a.packet(false)
	if a.failures != 1 || p.state != Down || p.diagnostic != diagnosticTimeExpired || p.yours != 0 || p.transmit < time.Second {
		t.Errorf("after %d failures it sends %+v", a.failures, p)
	}
}

func TestSilenceAfterAdminDownIsNoFailure(t *testing.T) {
	a, b := connected(t)
	b.enter(AdminDown, diagnosticAdminDown)
	speak(b, a)
	a.expire()
	if a.state != Down || a.failures != 0 {
		t.Errorf("the state is %v, with %d failures", a.state, a.failures)
	}
}

func TestRiskyChangesWaitForTheFinal(t *testing.T) {
	a, b := connected(t)
	a.configure(config.BFD{Transmit: time.Second, Receive: 10 * time.Millisecond, Multiplier: 3})
	a.remote.transmit = 10 * time.Millisecond
	if !a.packet(false).poll || a.interval() != 50*time.Millisecond || a.detectionTime() != 150*time.Millisecond {
		t.Errorf("before the Final, the interval is %v and the detection time %v", a.interval(), a.detectionTime())
	}
	speak(a, b)
	if a.packet(false).poll || a.interval() != time.Second || b.detectionTime() != 3*time.Second {
		t.Errorf("after the Final, the interval is %v and the neighbour's detection time %v", a.interval(), b.detectionTime())
	}
}

func TestWhenToKeepSilent(t *testing.T) {
	passive := fast
	passive.Passive = true
	a, b := newMachine(1, passive), newMachine(2, fast)
	if !a.silent() {
		t.Error("a passive session speaks first")
	}
	if converse(a, b); a.state != Up {
		t.Errorf("a passive session stays %v", a.state)
	}
	for name, change := range map[string]func(*packet){
		"demand mode":     func(p *packet) { p.demand = true },
		"a zero interval": func(p *packet) { p.receive = 0 },
	} {
		p := b.packet(false)
		change(&p)
		if a.receive(p); !a.silent() {
			t.Errorf("it sends despite %s", name)
		}
	}
}

// Whatever was lost, restarted or edited, two sessions that hear each other come up, and agree.
func TestSessionsConverge(t *testing.T) {
	settings := rapid.Custom(func(t *rapid.T) config.BFD {
		interval := func() time.Duration { return time.Duration(rapid.IntRange(10, 60000).Draw(t, "ms")) * time.Millisecond }
		return config.BFD{Receive: interval(), Transmit: interval(), Multiplier: rapid.Uint8Min(2).Draw(t, "multiplier")}
	})
	rapid.Check(t, func(t *rapid.T) {
		ends := []*machine{newMachine(1, fast), newMachine(2, fast)}
		for step := range rapid.IntRange(0, 40).Draw(t, "steps") {
			i := rapid.IntRange(0, 1).Draw(t, "end")
			switch rapid.IntRange(0, 5).Draw(t, "event") {
			case 0:
				ends[i].expire()
			case 1:
				ends[i].configure(settings.Draw(t, "settings"))
			case 2:
				ends[i] = newMachine(uint32(10+step), fast)
			case 3:
				ends[1-i].receive(ends[i].packet(false)) // Any Final is lost.
			default:
				speak(ends[i], ends[1-i])
			}
		}
		converse(ends[0], ends[1])
		for i, m := range ends {
			other := ends[1-i].settings
			want := max(m.settings.Transmit, other.Receive)
			detection := time.Duration(m.settings.Multiplier) * want
			if m.state != Up || m.polling || m.interval() != want || ends[1-i].detectionTime() != detection {
				t.Fatalf("end %d is %+v; want it up, sending every %v", i, *m, want)
			}
		}
	})
}
