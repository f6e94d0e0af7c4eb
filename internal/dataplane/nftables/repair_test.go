package nftables

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
)

func TestAFailedSweepIsDoneAgain(t *testing.T) {
	r := newRepair(nil)
	r.add(vip[:1], nil)
	r.once(func(suspects) (bool, error) { return true, unix.ENOBUFS })
	equal(t, "the status after a failure", fmt.Sprint(r.status()), fmt.Sprint(false, unix.ENOBUFS))
	r.once(func(s suspects) (bool, error) {
		equal(t, "the suspects", fmt.Sprint(slices.Collect(maps.Keys(s.addresses))), fmt.Sprint(vip[:1]))
		return true, nil
	})
	equal(t, "the status", fmt.Sprint(r.status()), "true <nil>")
}

func TestAServiceWaitsOnlyForItsOwnFlows(t *testing.T) {
	b, r := &Backend{repair: newRepair(nil), tables: newTables()}, dataplanetest.NewResolver("node1")
	r.SetService(newService("calm", nat, "10-19/udp", "a1").On("node1", "node1"))
	r.SetService(newService("busy", nat, "10-19/udp", "b1").At(otherVIP).On("node1", "node1"))
	b.tables.take(r.Resolve())
	repairing := func() string { return fmt.Sprint(b.Repairing("app.calm"), b.Repairing("app.busy"), b.Settled()) }
	b.repair.add(vip[:], nil)
	b.repair.once(func(suspects) (bool, error) {
		equal(t, "during the sweep", repairing(), "true false false")
		b.repair.add(otherVIP[:], nil)
		return true, nil
	})
	equal(t, "after it", repairing(), "false true false")
}
