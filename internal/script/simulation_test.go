package script

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/speaker/decide"
)

var (
	firstSeed = flag.Uint64("seed", 1, "seed of the simulation's first history")
	histories = flag.Uint64("histories", 6, "how many histories the simulation runs")
	shrinks   = flag.Bool("shrink", true, "stop at a history that fails, and shorten it; else list every seed that does")
)

func TestMain(m *testing.M) {
	// A cluster is small and soon garbage, so by default the collector would run all the time.
	debug.SetGCPercent(1000)
	os.Exit(m.Run())
}

// tampering changes what goes into a core or comes out of it, to plant a fault. Any hook may be nil.
type tampering struct {
	onChanges  func(*source.Changes)
	onOutput   func(*agenda.Output)
	onElected  func(*decide.Elected)
	onForward  func(*dataplane.Change)
	onAnnounce func(*decide.Announcements)
}

func tamperWith[T any](hook func(*T), value *T) {
	if hook != nil {
		hook(value)
	}
}

// split reads a line of a history.
func split(line string) []string {
	plain, quoted, found := strings.Cut(line, "'")
	if !found {
		return strings.Fields(plain)
	}
	return append(strings.Fields(plain), strings.TrimSuffix(quoted, "'"))
}

// play runs a history, and returns it up to the line that failed.
func play(lines []string, tamper tampering) (s *script, played []string, err error) {
	s = &script{out: io.Discard}
	defer func() {
		if crash := recover(); crash != nil {
			stack := make([]byte, 4096)
			err = violation{"nothing panics", fmt.Sprintf("%v\n%s", crash, stack[:runtime.Stack(stack, false)])}
		}
	}()
	played = lines[:1]
	s.cluster, err = newCluster(split(lines[0])[1:], tamper, true)
	for err == nil && len(played) < len(lines) {
		played = lines[:len(played)+1]
		err = s.do(split(played[len(played)-1]))
	}
	return s, played, err
}

func violated(err error) string {
	v, _ := errors.AsType[violation](err)
	return v.invariant
}

// shrink leaves out the edits and pauses that a violation does not need. Faults stay, since their cures must.
func shrink(lines []string, invariant string) []string {
	for i := len(lines) - 2; i > 2 && invariant != ""; i-- {
		if _, isEdit := edits[split(lines[i])[0]]; !isEdit && !strings.HasPrefix(lines[i], "sleep") && lines[i] != "check" {
			continue
		}
		if _, played, err := play(slices.Delete(slices.Clone(lines), i, i+1), tampering{}); violated(err) == invariant {
			lines, i = played, min(i, len(played)-1)
		}
	}
	return lines
}

func TestSimulation(t *testing.T) {
	workers := uint64(runtime.GOMAXPROCS(0))
	for worker := range workers {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			for seed := *firstSeed + worker; seed < *firstSeed+*histories; seed += workers {
				if _, played, err := play(newHistory(seed), tampering{}); err != nil && !*shrinks {
					t.Errorf("-seed %d: %v", seed, err)
				} else if err != nil {
					played = shrink(played, violated(err))
					_, _, replayed := play(played, tampering{})
					t.Fatalf("-seed %d: %v\n\nTo replay it, save this as testdata/replay.txtar:\n\n%s\n\n%v", seed, violated(err), strings.Join(played, "\n"), cmp.Or(replayed, err))
				}
			}
		})
	}
}

// A seed that failed must fail again, so nothing in a core may depend on the order of a map.
func TestHistoriesRepeat(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+max(*histories/50, 1); seed++ {
		first, _, _ := play(newHistory(seed), tampering{})
		second, _, _ := play(newHistory(seed), tampering{})
		for i, write := range first.writes {
			if i >= len(second.writes) || !slices.Equal(write, second.writes[i]) {
				t.Fatalf("-seed %d: two runs part at write %d:\n%v\n%v", seed, i, first.writes[i:min(i+4, len(first.writes))], second.writes[i:min(i+4, len(second.writes))])
			}
		}
	}
}
