// Package dataplanetest asks of any dataplane.Backend where packets end up, with real packets in
// network namespaces. Run is the suite, and Rig is for a back end's own tests.
//
// A test describes Services as plans, and package forwarding makes each node's State of them, as in a
// speaker. The package that calls it needs testenv.Main.
package dataplanetest

import (
	"log/slog"
	"reflect"
	"testing"

	"github.com/lb-controller/lb-controller/internal/dataplane"
)

// Driver makes and removes one kind of back end. Both functions run in the node's network namespace.
type Driver struct {
	New     func(node string, wake func(), log *slog.Logger) (dataplane.Backend, error)
	Cleanup func(node string) error
	// Programs is true if it has direct mode and egress. Without, direct must work as nat, and egress be refused.
	Programs bool

	// nodes is 3 if it is 0.
	nodes int
}

// behaviour has one exported method for each test of the suite.
type behaviour struct{ driver Driver }

// threeNodes is for the tests that need more than two. Starting a node's back end is most of a test's work.
func (b behaviour) threeNodes() Driver {
	b.driver.nodes = 3
	return b.driver
}

// Run runs the suite.
func Run(t *testing.T, driver Driver) {
	driver.nodes = 2
	suite := reflect.ValueOf(behaviour{driver})
	for i := range suite.NumMethod() {
		t.Run(suite.Type().Method(i).Name, suite.Method(i).Interface().(func(*testing.T)))
	}
}
