// Package gateways follows the next hops of a node's routes.
package gateways

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/layer2"
)

const (
	// A scan is followed by a rest of restFactor times its length, since a node may hold the Internet's routes.
	restFactor   = 50
	shortestRest = 250 * time.Millisecond
	rescanAfter  = time.Minute
)

// Routes is what a node's routes say of its gateways.
type Routes struct {
	// Hops are all the next hops, those of the widest routes first. Defaults are those of default routes, in any table.
	Hops     []netip.Addr
	Defaults []cluster.Gateway
}

// Watcher keeps the Routes current. The zero value is ready to Run.
type Watcher struct{ routes atomic.Pointer[Routes] }

// Routes is nil until they have been read.
func (w *Watcher) Routes() *Routes { return w.routes.Load() }

// Run signals wake whenever they have changed, until ctx ends.
func (w *Watcher) Run(ctx context.Context, wake kube.Wake, log *slog.Logger) {
	changed := kube.NewWake()
	go func() {
		// Routes go with their link or address, and the kernel does not always say so.
		const groups = unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE | unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR
		if err := layer2.WatchKernel(ctx, groups, changed); ctx.Err() == nil {
			log.Warn("cannot watch routes, so a new gateway is noticed late", "error", err)
			changed.Signal()
		}
	}()
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(rescanAfter):
		}
		start := time.Now()
		found, err := scan()
		if errors.Is(err, netlink.ErrDumpInterrupted) {
			changed.Signal()
		} else if err != nil {
			log.Warn("cannot list the node's gateways", "error", err)
		}
		if old := w.Routes(); old == nil || err == nil && !reflect.DeepEqual(found, *old) {
			w.routes.Store(&found)
			wake.Signal()
		}
		select {
		case <-ctx.Done():
		case <-time.After(max(shortestRest, restFactor*time.Since(start))):
		}
	}
}

func scan() (Routes, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return Routes{}, fmt.Errorf("listing interfaces: %w", err)
	}
	t := tally{names: map[int]string{}, overlays: map[int]bool{}, widest: map[netip.Addr]int{}}
	for _, link := range links {
		t.names[link.Attrs().Index], t.overlays[link.Attrs().Index] = link.Attrs().Name, layer2.IsContainerPlumbing(link.Attrs().Name)
	}
	everyTable := &netlink.Route{Table: unix.RT_TABLE_UNSPEC}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		err = errors.Join(err, netlink.RouteListFilteredIter(family, everyTable, netlink.RT_FILTER_TABLE, t.add))
	}
	return Routes{t.sorted(), t.defaults}, err
}

// tally collects next hops.
type tally struct {
	// names has the links' names by index, and overlays marks the CNI's.
	names    map[int]string
	overlays map[int]bool
	defaults []cluster.Gateway
	// widest is the shortest prefix length that leads to each next hop.
	widest map[netip.Addr]int
}

func (t *tally) add(route netlink.Route) bool {
	length := 0
	if route.Dst != nil {
		length, _ = route.Dst.Mask.Size()
	}
	note := func(link int, gateway net.IP, via netlink.Destination) {
		if otherFamily, ok := via.(*netlink.Via); ok {
			gateway = otherFamily.Addr
		}
		hop, _ := netip.AddrFromSlice(gateway) // None is no unicast address either.
		hop = hop.Unmap()
		if g := (cluster.Gateway{Link: t.names[link], IP: hop}); length == 0 && hop.IsValid() && !slices.Contains(t.defaults, g) {
			t.defaults = append(t.defaults, g)
		}
		// The next hops on a CNI's links are other nodes' tunnels, one for each node.
		if !hop.IsGlobalUnicast() || length > 0 && t.overlays[link] {
			return
		}
		if known, ok := t.widest[hop]; !ok || length < known {
			t.widest[hop] = length
		}
	}
	note(route.LinkIndex, route.Gw, route.Via)
	for _, path := range route.MultiPath {
		note(path.LinkIndex, path.Gw, path.Via)
	}
	return true
}

// sorted has the families take turns, since their prefix lengths do not compare.
func (t *tally) sorted() []netip.Addr {
	hops := slices.SortedFunc(maps.Keys(t.widest), func(a, b netip.Addr) int {
		return cmp.Or(cmp.Compare(t.widest[a], t.widest[b]), a.Compare(b))
	})
	place, seen := map[netip.Addr]int{}, map[bool]int{}
	for _, hop := range hops {
		place[hop] = seen[hop.Is4()]
		seen[hop.Is4()]++
	}
	slices.SortStableFunc(hops, func(a, b netip.Addr) int { return cmp.Compare(place[a], place[b]) })
	return hops
}
