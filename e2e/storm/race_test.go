package storm_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// raceVar is set when the caller has built the binary with the race detector already.
const raceVar = "LB_LAB_RACE_BUILT"

func binary(withRaceDetector bool) string {
	if withRaceDetector {
		return lab.Command("lb-controller-race")
	}
	return lab.Binary()
}

// buildRaceBinary must come before the private namespaces, which have no network.
func buildRaceBinary() error {
	if testenv.Inside() || os.Geteuid() != 0 || os.Getenv(raceVar) != "" {
		return nil
	}
	build := exec.Command("go", "build", "-race", "-buildvcs=false", "-ldflags=-s -w", "-o", binary(true), "./cmd/lb-controller")
	build.Dir, build.Env = lab.Root(), append(os.Environ(), "CGO_ENABLED=1")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building lb-controller with the race detector: %w\n%s", err, out)
	}
	return nil
}

// failOnRaces reads the logs at the end, since a process that is killed, as most here are, has no exit code to tell a race by.
func (s *storm) failOnRaces() {
	s.t.Cleanup(func() {
		for _, p := range s.ours {
			p.Stop()
			if _, report, found := strings.Cut(p.Log(), "WARNING: DATA RACE"); found {
				report, _, _ = strings.Cut(report, "==================")
				s.t.Errorf("%s has a data race:%s", p.Name, report)
			}
		}
	})
}
