package controller_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// standBy starts a second controller, whose writes are those of "other".
func standBy(l *lab.Lab) *lab.Process {
	second := l.Process(l.Control, "second", lab.Binary(), "controller", "--namespace", lab.Namespace, "--kubeconfig", l.Kubeconfig("other"))
	second.Start()
	l.Eventually(func() error {
		if !strings.Contains(strings.ToLower(second.Log()), "attempting to acquire") {
			return fmt.Errorf("the second controller is not campaigning:\n%s", second.Log())
		}
		return nil
	})
	return second
}

func TestOnlyTheLeaderWritesAndTheOtherTakesOver(t *testing.T) {
	l := start(t)
	first := allocate(l, "a", "")
	writes := l.RecordWrites()
	standBy(l)
	allocate(l, "b", "")
	if others := writes().By("other"); len(others) > 0 {
		t.Fatalf("the controller that stands by wrote %v", others)
	}

	l.Controller.Stop()
	if third := allocate(l, "c", ""); third == first || l.Addresses("a")[0] != first {
		t.Errorf("a had %s and has %s; c got %s", first, l.Addresses("a"), third)
	}
}

func TestLeaderFrozenPastItsLeaseWritesNothingOnWaking(t *testing.T) {
	l := start(t)
	allocate(l, "a", "")
	second := standBy(l)
	l.Controller.Freeze()
	// Seen together on waking, these two would be given addresses in the other order.
	allocate(l, "z", "")
	allocate(l, "b", "")

	writes := l.RecordWrites()
	l.Controller.Thaw()
	l.Eventually(func() error {
		if l.ControllerMetric("lb_controller_leader") != 0 {
			return fmt.Errorf("it still believes that it leads")
		}
		return nil
	})
	if stale := writes().By("controller").Except("leases"); len(stale) > 0 {
		t.Errorf("the old leader wrote %v", stale)
	}
	second.Stop()
	allocate(l, "served-again", "")
}
