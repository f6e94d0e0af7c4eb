// Package layer2 answers ARP and NDP in user space, for addresses that are on no interface.
package layer2

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/kube"
)

const (
	rescanInterval = 10 * time.Second
	maxLinks       = 64
)

// Options configure a Responder.
type Options struct {
	Log        *slog.Logger
	Registerer prometheus.Registerer
	// Wake is signalled when Refresh or Faults may have news.
	Wake kube.Wake
}

// Responder answers for the addresses that it is given. Run has a goroutine of its
// own; Yield may be called from any, and every other method belongs to one other goroutine.
type Responder struct {
	log     *slog.Logger
	wake    kube.Wake
	metrics metrics
	open    func(device) (*port, error)
	// slowRepeat refreshes switches and neighbours that would forget an idle address.
	slowRepeat                  time.Duration
	burstBegan, gatewaysChanged kube.Wake

	// Only the caller's goroutine touches these.
	chosen    []device
	failures  map[string]error
	retryAt   time.Time
	fresh     []netip.Addr
	regroup   []netip.Addr
	named     []string
	addresses []netip.Addr

	mu       sync.Mutex
	devices  []device
	scanned  bool
	stale    bool
	ports    []*port // replaced, never edited
	claims   map[netip.Addr]Claim
	paused   bool
	bursts   map[netip.Addr]burst
	disputes map[netip.Addr]*dispute
	// yielded is nil unless the Responder yields. It has the addresses that others have taken since.
	yielded       map[netip.Addr]bool
	gateways      []*gateway
	gatewayPeriod time.Duration
}

// New makes a Responder that answers for nothing.
func New(options Options) *Responder {
	return &Responder{
		log: options.Log, wake: options.Wake, metrics: newMetrics(options.Registerer), open: openPort,
		slowRepeat: 30 * time.Second, burstBegan: kube.NewWake(), gatewaysChanged: kube.NewWake(), failures: map[string]error{},
		claims: map[netip.Addr]Claim{}, bursts: map[netip.Addr]burst{}, disputes: map[netip.Addr]*dispute{},
	}
}

// Run follows the node's interfaces and repeats announcements until ctx ends.
func (r *Responder) Run(ctx context.Context) {
	go r.repeat(ctx)
	go r.askGateways(ctx)
	changed := kube.NewWake()
	go func() {
		if err := WatchKernel(ctx, unix.RTMGRP_LINK|unix.RTMGRP_IPV4_IFADDR|unix.RTMGRP_IPV6_IFADDR, changed); ctx.Err() == nil {
			r.log.Warn("cannot watch interfaces, so changes are noticed late", "error", err)
			changed.Signal()
		}
	}()
	for wait := rescanInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(wait):
		}
		devices, err := scanDevices()
		if err != nil {
			// A dump fails when an interface changes during it.
			r.log.Debug("scanning interfaces", "error", err)
			wait = 100 * time.Millisecond
			continue
		}
		wait = rescanInterval
		r.mu.Lock()
		r.devices, r.scanned, r.stale = devices, true, true
		r.mu.Unlock()
		r.wake.Signal()
	}
}

// Close stops all answers.
func (r *Responder) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.ports {
		p.close()
	}
	r.ports = nil
}

// Include adds interfaces that would be passed over as container plumbing: those
// with one of the names, or one of the addresses. It takes effect at the next Refresh.
func (r *Responder) Include(names []string, addresses []netip.Addr) {
	r.named, r.addresses = names, addresses
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stale = true
}

// Refresh follows the interfaces that came, went or changed, and reports whether Links
// did. The next Flush announces every address anew.
func (r *Responder) Refresh() bool {
	r.mu.Lock()
	devices, stale, old := r.devices, r.stale, r.ports
	r.stale = false
	r.mu.Unlock()
	if !stale {
		return false
	}
	var chosen []device
	for _, d := range devices {
		isNode := slices.ContainsFunc(d.addresses, func(ip netip.Addr) bool { return slices.Contains(r.addresses, ip) })
		if len(chosen) < maxLinks && (d.facesLAN() || isNode || slices.Contains(r.named, d.Name)) {
			chosen = append(chosen, d)
		}
	}
	if slices.EqualFunc(chosen, r.chosen, device.equal) && (len(r.failures) == 0 || time.Now().Before(r.retryAt)) {
		return false
	}
	r.chosen, r.retryAt = chosen, time.Now().Add(rescanInterval/2)
	clear(r.failures)
	ports := r.reopen(old)
	r.mu.Lock()
	r.ports = ports
	r.mu.Unlock()
	for _, p := range old {
		if !slices.Contains(ports, p) {
			p.close()
		}
	}
	for ip := range r.claims {
		r.regroupLater(ip)
	}
	if slices.Equal(ports, old) {
		return false
	}
	r.AnnounceAll()
	return true
}

// reopen returns a port for each chosen device that can have one.
func (r *Responder) reopen(old []*port) []*port {
	var ports []*port
	for _, d := range r.chosen {
		if i := slices.IndexFunc(old, func(p *port) bool { return p.index == d.index && p.Equal(d.Link) }); i >= 0 {
			ports = append(ports, old[i])
			continue
		}
		p, err := r.open(d)
		if err != nil {
			r.failures[d.Name] = fmt.Errorf("cannot answer ARP and NDP on %s: %w", d.Name, err)
			continue
		}
		go r.serve(p, p.arp, "arp", parseARP)
		go r.serve(p, p.ndp, "ndp", parseNDP)
		ports = append(ports, p)
	}
	return ports
}

// Scanned reports whether the interfaces have been read, so that Refresh sees them.
func (r *Responder) Scanned() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.scanned
}

// Links lists the interfaces that can answer, in order of preference.
func (r *Responder) Links() []Link {
	var links []Link
	for _, p := range r.ports {
		links = append(links, p.Link)
	}
	return links
}

// Addresses lists the node's own addresses on those interfaces.
func (r *Responder) Addresses() []netip.Addr {
	var addresses []netip.Addr
	for _, d := range r.chosen {
		addresses = append(addresses, d.addresses...)
	}
	return addresses
}

// Failures has one error for each interface that cannot answer, sorted by its name.
func (r *Responder) Failures() []error {
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(r.failures)) {
		failures = append(failures, r.failures[name])
	}
	return failures
}

// Set starts answering for ip, or changes how. The next Flush announces it if it is news.
func (r *Responder) Set(ip netip.Addr, claim Claim) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old, had := r.claims[ip]
	r.claims[ip] = claim
	if !had || (old.For == nil) != (claim.For == nil) || (old.Interfaces == nil) != (claim.Interfaces == nil) || !slices.Equal(old.Interfaces, claim.Interfaces) {
		r.fresh = append(r.fresh, ip)
		r.regroupLater(ip)
	}
}

// Remove stops answering for ip.
func (r *Responder) Remove(ip netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, had := r.claims[ip]; had {
		delete(r.claims, ip)
		delete(r.disputes, ip)
		r.regroupLater(ip)
	}
}

// Answers reports whether this node, on some link, answers for ip as its own.
func (r *Responder) Answers(ip netip.Addr) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	claim, ok := r.claims[ip]
	return ok && claim.For == nil && !r.yielded[ip] && len(claim.portsFor(ip, r.ports)) > 0
}

// Pause silences the Responder, which keeps its claims. The first Flush after the
// pause announces them all.
func (r *Responder) Pause(paused bool) {
	if paused == r.paused {
		return
	}
	r.mu.Lock()
	r.paused = paused
	r.mu.Unlock()
	r.AnnounceAll()
}

// AnnounceAll has the next Flush announce every address, as neighbours may have been misled.
func (r *Responder) AnnounceAll() { r.fresh = slices.AppendSeq(r.fresh[:0], maps.Keys(r.claims)) }

// Flush returns once the first announcement of each new address has been sent.
func (r *Responder) Flush() {
	if len(r.fresh) > 0 {
		r.hearRivals()
	}
	r.announce(r.fresh, false)
	r.startBursts(r.fresh)
	// Joining is slow, and the announcements matter more.
	for _, ip := range r.regroup {
		claim, claimed := r.claims[ip]
		answering := claim.portsFor(ip, r.ports)
		for _, p := range r.ports {
			if !claimed || !slices.Contains(answering, p) {
				p.groups.leave(ip)
			} else if err := p.groups.join(ip); err != nil && !errors.Is(err, unix.EAFNOSUPPORT) && !errors.Is(err, unix.EINVAL) {
				// Those two mean that the node or the interface has no IPv6.
				r.failures[p.Name] = fmt.Errorf("cannot listen for IPv6 solicitations on %s: %w", p.Name, err)
			}
		}
	}
	r.fresh, r.regroup = nil, nil
}

func (r *Responder) hearRivals() {
	var own sieve
	for ip := range r.claims {
		own.add(ip)
	}
	for _, g := range r.gateways {
		own.add(g.IP)
	}
	for _, p := range r.ports {
		if err := p.hearRivalsOf(own); err != nil {
			r.failures[p.Name] = fmt.Errorf("cannot listen for address conflicts on %s: %w", p.Name, err)
		}
	}
}

func (r *Responder) regroupLater(ip netip.Addr) {
	if ip.Is6() {
		r.regroup = append(r.regroup, ip)
	}
}
