// Package core is all that the controller decides in one term as leader, with no client, goroutine or clock.
// Changes and the time go in. Writes, calls to the cloud and the next wake-up come out.
package core

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/configuration"
	"github.com/lb-controller/lb-controller/internal/controller/frontend"
	"github.com/lb-controller/lb-controller/internal/controller/frontend/cloud"
	"github.com/lb-controller/lb-controller/internal/controller/frontend/metal"
	"github.com/lb-controller/lb-controller/internal/controller/health"
	"github.com/lb-controller/lb-controller/internal/controller/planner"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/controller/store"
)

// Core is the stages, in the order in which a change passes them. It belongs to one goroutine.
type Core struct {
	agenda   *agenda.Agenda
	cluster  *source.Cluster
	judge    *configuration.Judge
	planner  *planner.Planner
	ledger   *frontend.Ledger
	front    frontend.Frontend
	store    *store.Store
	reporter *configuration.Reporter
}

// New returns a Core that knows nothing yet.
func New(settings source.Settings) (c *Core, err error) {
	a := agenda.New()
	c = &Core{agenda: a, cluster: source.New(settings, a)}
	c.judge, c.ledger = configuration.NewJudge(a, c.cluster), frontend.NewLedger(a, c.cluster)
	var onCloud *cloud.Cloud
	if settings.Provider != nil {
		onCloud = cloud.New(a, c.cluster, c.ledger)
		c.front = onCloud
	} else {
		c.front = metal.New(a, c.cluster, c.judge, c.ledger)
	}
	if c.planner, err = planner.New(a, c.cluster, c.judge, c.ledger, c.front); err != nil {
		return nil, err
	}
	c.store = store.New(a, c.cluster, c.ledger, onCloud, c.planner, health.New(a, c.cluster, c.judge, c.ledger, onCloud, c.planner))
	c.reporter = configuration.NewReporter(c.judge, c.ledger.Pools.Usage)
	return c, nil
}

// Step does all that is due. The first must have every object: a decision
// made on part of the picture could hand out an address that is in use.
func (c *Core) Step(now time.Time, changes source.Changes) agenda.Output {
	c.agenda.Advance(now)
	news := c.cluster.Apply(changes)
	c.ledger.Observe(news)
	c.planner.Adopt(news.Found)
	c.judge.Step(changes, news)
	c.front.Observe(changes)
	// Plan again after each Service that the store looks at. That may free an address, and a Service
	// that waits for it must not be told of an outdated refusal.
	for c.planner.Plan(); c.store.Next(); {
		c.planner.Plan()
	}
	c.reporter.Step(changes, c.ledger.Changes)
	return c.agenda.Flush()
}

// Wrote takes the outcome of a write. A Step must follow.
func (c *Core) Wrote(now time.Time, w *agenda.Write, written runtime.Object, err error) {
	c.agenda.Advance(now)
	w.Done(written, err)
}

// Called takes the outcome of a call to the cloud. A Step must follow.
func (c *Core) Called(now time.Time, call *agenda.Call, err error) {
	c.agenda.Advance(now)
	call.Done(err)
}
