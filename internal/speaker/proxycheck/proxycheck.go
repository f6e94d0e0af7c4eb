// Package proxycheck finds out when the cluster's own proxy forwards a Service on this node, which no proxy reports.
//
// A proxy that works in netfilter, as kube-proxy does in every mode, is asked with packets. If none translates
// the address of the Service "kubernetes", the proxy works elsewhere or there is none, and nothing waits for it.
package proxycheck

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/speaker/probe"
	"github.com/lb-controller/lb-controller/internal/traffic"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

const (
	// patience is when a wait becomes a fault, or ends beside a CNI that may be the real proxy.
	patience = 10 * time.Second
	// After finding no proxy in netfilter, so long passes before it is looked for again.
	absentFor = 500 * time.Millisecond
	// listenersAsked bounds the questions for one address. One that is forwarded is enough, since another may lack pods.
	listenersAsked = 4
	maxFaults      = 32
)

// strangers stand for any client. They are set aside for documentation.
var strangers = []netip.Addr{netip.MustParseAddr("198.51.100.0"), netip.MustParseAddr("2001:db8::")}

// Checker may be used from any goroutine.
type Checker struct {
	client *kube.Client
	wake   func()
	log    *slog.Logger
	work   kube.Wake

	mu        sync.Mutex
	waiting   map[string]*wait
	confirmed []*balancer.ProxyCheck

	// These belong to Run.
	control     netip.Addr
	absentUntil time.Time
	test        *probe.ProxyTest
}

type wait struct {
	*balancer.ProxyCheck
	since   time.Time
	overdue bool
}

// New makes a Checker that calls wake when it has news.
func New(client *kube.Client, wake func(), log *slog.Logger) *Checker {
	return &Checker{client: client, wake: wake, log: log, work: kube.NewWake(), waiting: map[string]*wait{}}
}

// Ask takes checks by LoadBalancer. Each replaces the one before, and nil withdraws it.
func (c *Checker) Ask(checks map[string]*balancer.ProxyCheck) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, check := range checks {
		if delete(c.waiting, name); check != nil {
			c.waiting[name] = &wait{ProxyCheck: check, since: time.Now()}
			c.work.Signal()
		}
	}
}

// Passed gives the checks that have passed since the last call.
func (c *Checker) Passed() (checks []*balancer.ProxyCheck) {
	c.mu.Lock()
	defer c.mu.Unlock()
	checks, c.confirmed = c.confirmed, nil
	return checks
}

// Faults lists the Services that have waited too long.
func (c *Checker) Faults() (faults []v1beta1.Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var names []string
	for name, w := range c.waiting {
		if w.overdue {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names[:min(len(names), maxFaults)] {
		faults = append(faults, v1beta1.Fault{
			Reason: traffic.ReasonProxyNotForwarding, LoadBalancer: name,
			Message: "The cluster's proxy has no rule that gives this Service's packets a pod. Check kube-proxy on this node, or use forwarding: direct or nat.",
		})
	}
	return faults
}

// Run checks until ctx ends: often while a wait is young, and for a tenth of the time at most.
func (c *Checker) Run(ctx context.Context) {
	defer c.closeTest()
	var again <-chan time.Time
	for work, failing := c.work, false; ; {
		select {
		case <-ctx.Done():
			return
		case <-work:
		case <-again:
		}
		c.mu.Lock()
		waits := slices.Collect(maps.Values(c.waiting))
		c.mu.Unlock()
		if work, again = c.work, nil; len(waits) == 0 {
			c.closeTest()
			continue
		}
		start := time.Now()
		forwarded, err := c.check(ctx, waits)
		if err != nil && !failing && ctx.Err() == nil {
			c.log.Warn("cannot tell whether the cluster's proxy forwards", "error", err)
		}
		failing = err != nil
		// Beside a CNI that may be the proxy, kube-proxy's rules may be leftovers.
		youngest := c.settle(waits, forwarded, failing || probe.CNIHasPrograms())
		if again = time.After(max(9*time.Since(start), min(50*time.Millisecond+youngest/10, time.Second))); len(waits) > 100 {
			work = nil
		}
	}
}

// settle returns the age of the youngest wait. While unsure, a wait ends by itself.
func (c *Checker) settle(waits []*wait, forwarded map[*wait]bool, unsure bool) (youngest time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	youngest = patience
	for _, w := range waits {
		age := time.Since(w.since)
		switch youngest = min(youngest, age); {
		case c.waiting[w.Name] != w:
		case forwarded[w] || unsure && age > patience:
			c.confirmed = append(c.confirmed, w.ProxyCheck)
			delete(c.waiting, w.Name)
			c.wake()
		case age > patience && !w.overdue:
			w.overdue = true
			c.wake()
		}
	}
	return youngest
}

func (c *Checker) check(ctx context.Context, waits []*wait) (map[*wait]bool, error) {
	visible, err := c.proxyIsVisible(ctx)
	if err != nil {
		return nil, err
	}
	forwarded := map[*wait]bool{}
	var questions []probe.Question
	for _, w := range waits {
		if forwarded[w] = true; visible {
			for _, address := range w.Addresses {
				questions = append(questions, questionsFor(w.Plan, address)...)
			}
		}
	}
	if len(questions) == 0 {
		return forwarded, nil
	}
	answers, err := c.test.Forwards(questions)
	if err != nil {
		c.closeTest() // Its events may be out of step.
		return nil, err
	}
	for _, w := range waits {
		for _, address := range w.Addresses {
			asked := len(questionsFor(w.Plan, address))
			forwarded[w] = forwarded[w] && (asked == 0 || slices.Contains(answers[:asked], true))
			answers = answers[asked:]
		}
	}
	return forwarded, nil
}

func questionsFor(plan *balancer.Plan, address netip.Addr) (questions []probe.Question) {
	client := admittedClient(plan.SourceRanges, address)
	for _, l := range plan.Listeners {
		if client.IsValid() && len(questions) < listenersAsked && (l.Protocol == ports.TCP || l.Protocol == ports.UDP) {
			questions = append(questions, probe.Question{Protocol: l.Protocol, Client: client, To: netip.AddrPortFrom(address, l.First)})
		}
	}
	return questions
}

// admittedClient is the zero Addr if the ranges admit nobody in the address's family.
func admittedClient(ranges []netip.Prefix, address netip.Addr) netip.Addr {
	stranger := strangers[0]
	if address.Is6() {
		stranger = strangers[1]
	}
	if len(ranges) == 0 || slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(stranger) }) {
		return stranger
	}
	for _, r := range ranges {
		if first := r.Masked().Addr(); first.IsGlobalUnicast() && first.Is4() == address.Is4() {
			return first
		}
	}
	return netip.Addr{}
}

func (c *Checker) proxyIsVisible(ctx context.Context) (visible bool, err error) {
	if time.Now().Before(c.absentUntil) {
		return false, nil
	}
	if !c.control.IsValid() {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		list, err := c.client.CoreV1().Services(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=kubernetes"})
		if err != nil || len(list.Items) == 0 {
			return false, err
		}
		if c.control, err = netip.ParseAddr(list.Items[0].Spec.ClusterIP); err != nil {
			return false, fmt.Errorf("the Service default/kubernetes: %w", err)
		}
	}
	if c.test == nil {
		if c.test, err = probe.OpenProxyTest(); err != nil {
			return false, err
		}
	}
	answers, err := c.test.Forwards([]probe.Question{{Protocol: ports.TCP, Client: admittedClient(nil, c.control), To: netip.AddrPortFrom(c.control, 443)}})
	if err != nil {
		c.closeTest()
		return false, err
	}
	if !answers[0] {
		c.absentUntil = time.Now().Add(absentFor)
	}
	return answers[0], nil
}

func (c *Checker) closeTest() {
	if c.test != nil {
		c.test.Close()
		c.test = nil
	}
}
