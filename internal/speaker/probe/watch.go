package probe

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Route is where a probe may go. All addresses are of the probe's family.
type Route struct {
	// Watched are the Service's pods on nodes that have a Watch, and Local those of them on this node.
	Watched, Local []netip.Addr
	// Unwatched are its other pods. Only a masqueraded probe may go there, whose answer comes back here.
	Unwatched []netip.Addr
	// PodPorts are the ports on which a pod may receive it.
	PodPorts []uint16
	// Direct lets the probe be handed to another node unchanged, and Proxied lets a socket of this node take it.
	Direct, Proxied bool
}

// ErrPortInUse says that the client has a flow from the probe's port, which the probe would disturb.
var ErrPortInUse = errors.New("the client has a flow from that port")

// Watch looks out for one probe on one node, and for what comes back.
type Watch struct {
	seen    sightings
	closers []func() error
}

// Start begins to watch. From then on, and for some minutes, nothing leaves this node for the probe's source.
func (g *Guard) Start(p Probe, route Route) (_ *Watch, err error) {
	if isOwnAddress(p.From.Addr()) {
		return nil, fmt.Errorf("%s is this node's own address; give that of a client outside the cluster", p.From.Addr())
	}
	if p.clashes(route) {
		return nil, ErrPortInUse
	}
	devices, err := g.add(p, route)
	if err != nil {
		return nil, err
	}
	w := &Watch{seen: sightings{probe: p, changed: make(chan struct{}, 1)}}
	defer func() {
		if err != nil {
			w.Close()
		}
	}()
	patterns := append(p.replies(route.PodPorts), p.itself(), p.unreachable())
	// The filter gives up on a packet that is too short for a pattern, so those that read furthest come last.
	slices.SortStableFunc(patterns, func(a, b pattern) int { return int(a[len(a)-1].offset) - int(b[len(b)-1].offset) })
	tap, err := openTap(layoutOf(p.To.Addr()), patterns)
	if err != nil {
		return nil, err
	}
	w.closers = append(w.closers, tap.Close)
	go tap.each(w.seen.onLink)

	traces, err := listenForTraces()
	if err != nil {
		return nil, err
	}
	w.closers = append(w.closers, traces.Close)
	go w.follow(traces)

	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, err
	}
	w.closers = append(w.closers, conn.CloseLasting)
	if err = errors.Join(addWatchRules(conn, p, route, patterns, devices), conn.Flush()); err != nil {
		return nil, fmt.Errorf("adding the rules that follow the probe: %w", err)
	}
	closed := make(chan struct{})
	w.closers = append(w.closers, func() error { close(closed); return nil })
	go w.followProgram(&g.egress, p.keys(route), closed)
	return w, nil
}

func (p Probe) clashes(route Route) bool {
	destinations := []netip.AddrPort{p.To}
	for _, pod := range route.Local {
		for _, port := range route.PodPorts {
			destinations = append(destinations, netip.AddrPortFrom(pod, port))
		}
	}
	return slices.ContainsFunc(destinations, func(to netip.AddrPort) bool {
		return askConntrack(nl.IPCTNL_MSG_CT_GET, p.protocolNumber(), flow{p.From, to})
	})
}

// add returns the links whose egress nftables guards, which is none on a kernel without that hook.
func (g *Guard) add(p Probe, route Route) (devices []string, err error) {
	exits, err := exitsFor(p)
	if err != nil {
		return nil, err
	}
	for _, link := range exits {
		devices = append(devices, link.Attrs().Name)
	}
	if err := g.egress.add(exits, p.keys(route)); err != nil && (slices.ContainsFunc(exits, hasTrafficFilters) || CNIHasPrograms()) {
		return nil, fmt.Errorf("the CNI could send the answer past netfilter, and stopping that takes an eBPF program, and so the capability BPF: %w", err)
	}
	if addGuard(nftables.TableFamilyNetdev, p.From, devices...) != nil {
		devices = nil
	}
	if err := addGuard(nftables.TableFamilyINet, p.From); err != nil {
		return nil, fmt.Errorf("adding the rules that keep the answer in the cluster: %w", err)
	}
	return devices, nil
}

func (w *Watch) follow(traces *traceReader) {
	for {
		events, err := traces.read()
		if err != nil {
			return
		}
		for _, e := range events {
			w.seen.inNetfilter(e)
		}
	}
}

func (w *Watch) followProgram(guard *egressGuard, keys []guardKey, closed <-chan struct{}) {
	for {
		select {
		case <-closed:
			return
		case <-time.After(10 * time.Millisecond):
		}
		for _, key := range keys {
			w.seen.add(guard.dropped(key), sighting{point: v1beta1.PointStopped})
		}
	}
}

// Send has the probe arrive on this node's uplink.
func (w *Watch) Send() error { return w.inject(w.seen.probe.first()) }

// HangUp resets the connection that a TCP probe may have half opened, so that the pod forgets it.
func (w *Watch) HangUp() error {
	if w.seen.probe.Protocol != ports.TCP {
		return nil
	}
	return w.inject(w.seen.probe.reset())
}

func (w *Watch) inject(packet []byte) error {
	p := w.seen.probe
	uplink, err := uplinkFor(p)
	if err != nil {
		return err
	}
	return inject(layoutOf(p.To.Addr()), packet, uplink)
}

// Changed is signalled when there are new sightings.
func (w *Watch) Changed() <-chan struct{} { return w.seen.changed }

// Ended reports whether the probe, or what came back, has come to its end on this node.
func (w *Watch) Ended() bool {
	return slices.ContainsFunc(w.seen.all(), func(s sighting) bool { return s.point == v1beta1.PointStopped || s.point == v1beta1.PointDropped })
}

// Sightings lists what has been seen so far.
func (w *Watch) Sightings() (list []v1beta1.Sighting) {
	for _, s := range w.seen.all() {
		list = append(list, v1beta1.Sighting{
			Packet: s.kind, Point: s.point, Source: s.from.String(), Destination: s.to.String(),
			Interface: linkName(s.link), Table: s.table, Chain: s.chain, Rule: int64(s.rule),
		})
	}
	return list
}

func linkName(index int) string {
	if index == 0 {
		return ""
	}
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return fmt.Sprint("link ", index)
	}
	return link.Attrs().Name
}

// Obstacle says why the kernel does not route the probe, if that is where it got stuck.
func (w *Watch) Obstacle() string {
	routing, reached := w.seen.find(v1beta1.PacketProbe, v1beta1.PointRouting)
	_, passed := w.seen.find(v1beta1.PacketProbe, v1beta1.PointForwarding, v1beta1.PointLocal, v1beta1.PointDropped, v1beta1.PointStopped)
	if !reached || passed {
		return ""
	}
	// Of a bond and its member, or a tunnel and the link below it, routing sees the last.
	var link int
	for _, s := range w.seen.all() {
		if s.kind == v1beta1.PacketProbe && s.point == v1beta1.PointReceived {
			link = s.link
		}
	}
	return routingObstacle(routing.flow, linkName(link))
}

// Close ends the watch, and deletes the probe's conntrack entries. The guard stays.
func (w *Watch) Close() {
	for _, s := range w.seen.all() {
		if s.kind == v1beta1.PacketProbe {
			askConntrack(nl.IPCTNL_MSG_CT_DELETE, w.seen.probe.protocolNumber(), s.flow)
		}
	}
	for _, closer := range w.closers {
		_ = closer() // Nothing is buffered.
	}
}
