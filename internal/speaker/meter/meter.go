// Package meter reads the data plane's counters, about once a second and whenever someone asks. It gives them
// to a traffic.Ledger, and that ledger's results to the metrics, to Traces and to the speaker's report.
package meter

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"reflect"
	"sync"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/traffic"
)

// Readings take at most a twentieth of the time, within these bounds on the pause between them.
const shortestPause, longestPause = time.Second, 2 * time.Second

var errNotCounting = errors.New("the speaker has yet to put its rules in place")

// Meter may be used from any goroutine. Note, Hear and Verdict never wait for the kernel.
type Meter struct {
	counter dataplane.Counter
	wake    func()
	log     *slog.Logger

	// reading is held while the kernel is read, and guards the fields below it.
	reading sync.Mutex
	ledger  traffic.Ledger
	readAt  time.Time
	failing bool

	mu sync.Mutex
	// services and slices have changed since the last reading. services is nil until the first change.
	services map[string]*dataplane.Service
	slices   map[kube.Key]*cluster.Slice
	others   traffic.Others
	verdict  Verdict
}

// Verdict is what goes into the node's report.
type Verdict struct {
	Answers v1beta1.AnswerReport
	Faults  []v1beta1.Fault
}

// New makes a Meter that calls wake when its Verdict has changed.
func New(counter dataplane.Counter, wake func(), log *slog.Logger) *Meter {
	return &Meter{counter: counter, wake: wake, log: log, slices: map[kube.Key]*cluster.Slice{}}
}

// Note takes each change that the data plane has been given.
func (m *Meter) Note(change dataplane.Change) {
	m.mu.Lock()
	first := m.services == nil
	if first {
		m.services = map[string]*dataplane.Service{}
	}
	maps.Copy(m.services, change.Services)
	m.mu.Unlock()
	// What is counted before the first reading passes for an earlier speaker's.
	if first {
		go func() { _ = m.withReading(func() {}) }() // It has logged any error.
	}
}

// Hear takes the EndpointSlices that have changed, and what the other live speakers say.
func (m *Meter) Hear(slices map[kube.Key]*cluster.Slice, others traffic.Others) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.Copy(m.slices, slices)
	m.others = others
}

// Verdict is that of the last reading.
func (m *Meter) Verdict() Verdict {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.verdict
}

// Run reads the counters until ctx ends.
func (m *Meter) Run(ctx context.Context) {
	for pause := shortestPause; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		start := time.Now()
		_ = m.withReading(func() {}) // It has logged any error.
		pause = min(max(20*time.Since(start), shortestPause), longestPause)
	}
}

// withReading calls use once the ledger has a reading that began after this call. Callers that wait together share one.
func (m *Meter) withReading(use func()) error {
	asked := time.Now()
	m.reading.Lock()
	defer m.reading.Unlock()
	var err error
	if m.readAt.Before(asked) {
		err = m.read()
	}
	use()
	return err
}

func (m *Meter) read() error {
	m.mu.Lock()
	services, slices, others := m.services, m.slices, m.others
	if services != nil {
		m.services, m.slices = map[string]*dataplane.Service{}, map[kube.Key]*cluster.Slice{}
	}
	m.mu.Unlock()
	if services == nil {
		return errNotCounting
	}
	m.ledger.Apply(services, slices)
	now := time.Now()
	counters, err := m.counter.Count()
	if err != nil && !m.failing {
		m.log.Warn("cannot read the Services' counters", "error", err)
	}
	// With no reading nothing is known, and so nothing is claimed.
	var verdict Verdict
	if m.failing = err != nil; err == nil {
		m.readAt = now
		m.ledger.Observe(now, counters)
		verdict.Answers, verdict.Faults = m.ledger.Judge(others)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !reflect.DeepEqual(verdict, m.verdict) {
		m.verdict = verdict
		m.wake()
	}
	return err
}

// Traffic gives a LoadBalancer's current counts.
func (m *Meter) Traffic(loadBalancer string) (counts *v1beta1.NodeTraffic, err error) {
	err = m.withReading(func() { counts = m.ledger.Recent(loadBalancer) })
	return counts, err
}

// ExpectProbe keeps a trace's probe from being taken for a client, and gives the pods that refuse the clients.
func (m *Meter) ExpectProbe(loadBalancer string) (refusing []netip.Addr) {
	_ = m.withReading(func() { // It has logged any error.
		m.ledger.ExpectProbe(time.Now(), loadBalancer)
		refusing = m.ledger.Refusing(loadBalancer)
	})
	return refusing
}
