// Package storm_test changes everything at random while it breaks everything in turn,
// and checks after each quiet spell that the promises hold.
package storm_test

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

var (
	seed     = flag.Uint64("seed", 1, "seed of the changes and the faults")
	duration = flag.Duration("duration", 0, "how long to go on; by default until each fault has happened once")
	race     = flag.Bool("race-detector", true, "run the controllers and the speakers under the race detector")
	release  = flag.String("release", "", "the last release's binary, to begin with and upgrade from")
)

// pastEveryLease is added to some faults of a long storm, so that Leases and restart holds run out.
const pastEveryLease = 40 * time.Second

func TestMain(m *testing.M) {
	if flag.Parse(); *race {
		if err := buildRaceBinary(); err != nil {
			log.Fatal(err)
		}
	}
	lab.Main(m)
}

type storm struct {
	*lab.Lab
	t      *testing.T
	random *rand.Rand
	// controllers are two replicas, and their metrics ports.
	controllers map[*lab.Process]int
	// ours are those and the speakers. released is true while any of them is of the last release.
	ours      []*lab.Process
	released  bool
	dmz       *lab.SecondNetwork
	services  map[string]*workload
	sparePool bool
	pods      int
	// streams are flows that last for the whole storm, with their answers before the present check.
	streams map[*lab.Stream]int
	// usage is what each process used at its first check.
	usage map[string]usage
}

func TestStorm(t *testing.T) {
	s := start(t, *race, *release)
	s.changeSome(20)
	if s.check(); s.released {
		s.upgrade()
	}
	deadline := time.Now().Add(*duration)
	var deck []fault
	for round := 0; round == 0 || len(deck) > 0 && *duration == 0 || time.Now().Before(deadline); round++ {
		if len(deck) == 0 {
			deck = slices.Clone(faults)
			s.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
			// Only a process that lives long can show a leak, so the last third kills none.
			if *duration > 0 && time.Until(deadline) < *duration/3 {
				deck = slices.DeleteFunc(deck, func(f fault) bool { return f.kills })
			}
		}
		drawn := deck[:min(1+s.random.IntN(2), len(deck))]
		if len(drawn) == 2 && (drawn[0].alone || drawn[1].alone) {
			drawn = drawn[:1]
		}
		deck = deck[len(drawn):]
		s.round(round, drawn)
	}
}

// start makes the cluster, with a steady Service and its stream in layer 2 and in BGP.
func start(t *testing.T, underRaceDetector bool, release string) *storm {
	s := &storm{
		Lab: lab.Start(t, lab.Options{Manual: true}), t: t, random: rand.New(rand.NewPCG(*seed, 0)), released: release != "",
		services: map[string]*workload{}, streams: map[*lab.Stream]int{}, usage: map[string]usage{},
	}
	s.dmz = s.AddSecondNetwork(s.Nodes[:2]...)
	s.Outside.AnswerProbes()
	s.dmz.Far.AnswerProbes()

	second := s.Process(s.Control, "controller-2", lab.Binary(), append(slices.Clone(s.Controller.Args), "--metrics-address=:7959")...)
	second.Env = s.Controller.Env
	s.controllers = map[*lab.Process]int{s.Controller: 7958, second: 7959}
	s.ours = []*lab.Process{s.Controller, second}
	for _, node := range s.Nodes {
		s.ours = append(s.ours, node.Speaker)
	}
	if underRaceDetector {
		s.failOnRaces()
	}
	for _, p := range s.ours {
		p.Program = cmp.Or(release, binary(underRaceDetector))
	}
	s.StartOurs()
	second.Start()

	s.Apply(pools)
	s.Apply(statusFence)
	for i, pool := range []string{"lan", "routed"} {
		steady := &workload{name: "steady-" + pool, pool: pool, port: 5060, ports: portChoices[1], dual: true}
		s.apply(steady)
		s.addPod(steady, s.Nodes[i])
		address := s.WaitReady(steady.name)[i]
		s.streams[s.clientOf(address).Stream(lab.UDP, address, steady.ports.first, 50)] = 0
	}
	return s
}

// upgrade replaces the release, one process after the other, while the changes go on.
func (s *storm) upgrade() {
	for _, p := range s.ours {
		s.logf("upgrade %s", p.Name)
		p.Program = binary(*race)
		p.Restart()
		s.WaitOurs()
		s.changeSome(2)
	}
	s.released, s.usage = false, nil
	s.check()
}

func (s *storm) round(number int, drawn []fault) {
	s.changeSome(3)
	var cures []func()
	for _, f := range drawn {
		s.logf("round %d: %s", number, f.name)
		cures = append(cures, f.inflict(s))
	}
	if s.APIServer.Running() {
		s.changeSome(5)
	}
	// Not a wait for anything: how long the faults last is drawn from the seed too.
	lasts := time.Duration(s.random.IntN(2500)) * time.Millisecond
	if *duration > 0 && s.random.IntN(10) == 0 {
		lasts += pastEveryLease
	}
	time.Sleep(lasts)
	for _, cure := range slices.Backward(cures) {
		cure()
	}
	s.changeSome(3)
	s.check()
}

func (s *storm) logf(format string, args ...any) {
	s.t.Helper()
	s.t.Log(time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func pick[T any](s *storm, choices []T) T { return choices[s.random.IntN(len(choices))] }
