package bgp

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	api "github.com/osrg/gobgp/v3/api"
	"github.com/osrg/gobgp/v3/pkg/apiutil"
	wire "github.com/osrg/gobgp/v3/pkg/packet/bgp"
	gobgp "github.com/osrg/gobgp/v3/pkg/server"
)

var (
	ipv4Unicast = &api.Family{Afi: api.Family_AFI_IP, Safi: api.Family_SAFI_UNICAST}
	ipv6Unicast = &api.Family{Afi: api.Family_AFI_IP6, Safi: api.Family_SAFI_UNICAST}
)

// server is a GoBGP server with one neighbour at most.
type server struct {
	*gobgp.BgpServer
	events   *events
	pauses   pauses
	localASN uint32
	internal bool
	// remote is the neighbour's address, while there is one.
	remote netip.Addr
	// unwatch stops the events of that neighbour.
	unwatch context.CancelFunc
}

// start leaves the server with no routes and no neighbour.
func (s *server) start(n neighbor, routerID netip.Addr) error {
	s.stop()
	ctx := context.Background()
	s.localASN, s.internal = n.localASN, n.localASN == n.peerASN
	const noListener = -1 // 0 would mean 179.
	request := &api.StartBgpRequest{Global: &api.Global{
		Asn: n.localASN, RouterId: routerID.String(), ListenPort: noListener,
		Families: []uint32{0, 1}, // IPv4 and IPv6 unicast.
	}}
	if err := servers.alone(s, func() error { return s.StartBgp(ctx, request) }); err != nil {
		return err
	}
	// A route from the router could otherwise beat ours, and so withdraw it. Our own pass the same policy.
	onlyOurs := &api.Policy{Name: "only-ours", Statements: []*api.Statement{{
		Name:       "accept-local",
		Conditions: &api.Conditions{RouteType: api.Conditions_ROUTE_TYPE_LOCAL},
		Actions:    &api.Actions{RouteAction: api.RouteAction_ACCEPT},
	}}}
	if err := s.AddPolicy(ctx, &api.AddPolicyRequest{Policy: onlyOurs}); err != nil {
		return err
	}
	return s.SetPolicyAssignment(ctx, &api.SetPolicyAssignmentRequest{Assignment: &api.PolicyAssignment{
		Name: "global", Direction: api.PolicyDirection_IMPORT,
		Policies: []*api.Policy{{Name: onlyOurs.Name}}, DefaultAction: api.RouteAction_REJECT,
	}})
}

func (s *server) stop() {
	s.disconnect()
	// Both fail only on a server that is stopped already.
	_ = s.DeletePath(context.Background(), &api.DeletePathRequest{})
	_ = s.StopBgp(context.Background(), &api.StopBgpRequest{})
}

// connect adds the neighbour. GoBGP dials it one to two seconds later, and until it answers.
func (s *server) connect(n neighbor, p path, restartTime time.Duration) error {
	// GoBGP takes a hold time of 0 for "not set". The longest leaves the choice to the router.
	hold := uint64(math.MaxUint16)
	if n.hold != 0 {
		hold = min(seconds(n.hold), hold)
	}
	peer := &api.Peer{
		Conf:      &api.PeerConf{NeighborAddress: p.remote.String(), PeerAsn: n.peerASN, AuthPassword: n.password},
		Transport: &api.Transport{LocalAddress: p.local.String(), RemotePort: uint32(n.port), BindInterface: p.device()},
		// Like MetalLB's native mode, we reach a router however far it is. One that wants only
		// its neighbours says so by its own TTL.
		EbgpMultihop: &api.EbgpMultihop{Enabled: true},
		Timers: &api.Timers{Config: &api.TimersConfig{
			ConnectRetry: max(seconds(n.connect), 1), HoldTime: hold, KeepaliveInterval: seconds(n.keepalive),
		}},
		GracefulRestart: &api.GracefulRestart{
			Enabled: n.gracefulRestart,
			// The field has 12 bits, and GoBGP takes 0 for the hold time.
			RestartTime: uint32(min(max(seconds(restartTime), 1), 1<<12-1)),
			// This says that forwarding was kept, which holds for every connection: the rules are in the
			// kernel. It also has GoBGP wait for the router's routes, of which we need none.
			LocalRestarting: n.gracefulRestart,
			DeferralTime:    1,
		},
	}
	for _, f := range []struct {
		family  *api.Family
		carried bool
	}{{ipv4Unicast, n.ipv4}, {ipv6Unicast, n.ipv6}} {
		if f.carried {
			peer.AfiSafis = append(peer.AfiSafis, &api.AfiSafi{
				Config:            &api.AfiSafiConfig{Family: f.family, Enabled: true},
				MpGracefulRestart: &api.MpGracefulRestart{Config: &api.MpGracefulRestartConfig{Enabled: n.gracefulRestart}},
			})
		}
	}
	ctx, unwatch := context.WithCancel(context.Background())
	states := &api.WatchEventRequest{Peer: &api.WatchEventRequest_Peer{}}
	if err := errors.Join(s.WatchEvent(ctx, states, s.events.follower(ctx)), s.AddPeer(ctx, &api.AddPeerRequest{Peer: peer})); err != nil {
		unwatch()
		return err
	}
	s.remote, s.unwatch = p.remote, unwatch
	return nil
}

func seconds(d time.Duration) uint64 { return uint64((d + time.Second - 1) / time.Second) }

// disconnect removes the neighbour, with a Cease if the session is established.
func (s *server) disconnect() {
	if !s.remote.IsValid() {
		return
	}
	s.unwatch()
	_ = s.DeletePeer(context.Background(), &api.DeletePeerRequest{Address: s.remote.String()}) // It fails only if there is none.
	s.remote = netip.Addr{}
	s.events.end()
}

// negotiated is what an established session turned out to be.
type negotiated struct {
	// deferring is true while GoBGP holds our routes back.
	deferring       bool
	ipv4, ipv6      bool
	extendedNextHop bool
}

func (s *server) negotiated() (result negotiated) {
	_ = s.ListPeer(context.Background(), &api.ListPeerRequest{}, func(p *api.Peer) { // It has no way to fail.
		result.deferring = p.GetGracefulRestart().GetLocalRestarting()
		capabilities, _ := apiutil.UnmarshalCapabilities(p.GetState().GetRemoteCap())
		for _, c := range capabilities {
			switch c := c.(type) {
			case *wire.CapMultiProtocol:
				result.ipv4 = result.ipv4 || c.CapValue == wire.RF_IPv4_UC
				result.ipv6 = result.ipv6 || c.CapValue == wire.RF_IPv6_UC
			case *wire.CapExtendedNexthop:
				result.extendedNextHop = true
			}
		}
	})
	return result
}

// send announces a route, or withdraws it when a is nil.
func (s *server) send(prefix netip.Prefix, nextHop netip.Addr, a *Attributes) error {
	var nlri wire.AddrPrefixInterface = wire.NewIPAddrPrefix(uint8(prefix.Bits()), prefix.Addr().String())
	route := &api.Path{Family: ipv4Unicast, IsWithdraw: a == nil}
	if prefix.Addr().Is6() {
		nlri, route.Family = wire.NewIPv6AddrPrefix(uint8(prefix.Bits()), prefix.Addr().String()), ipv6Unicast
	}
	attributes := []wire.PathAttributeInterface{wire.NewPathAttributeOrigin(wire.BGP_ORIGIN_ATTR_TYPE_IGP)}
	if nextHop.Is4() {
		attributes = append(attributes, wire.NewPathAttributeNextHop(nextHop.String()))
	} else {
		attributes = append(attributes, wire.NewPathAttributeMpReachNLRI(nextHop.String(), []wire.AddrPrefixInterface{nlri}))
	}
	if a != nil {
		attributes = append(attributes, s.encode(a)...)
	}
	var failed error
	route.NlriBinary, failed = nlri.Serialize()
	for _, attribute := range attributes {
		encoded, err := attribute.Serialize()
		route.PattrsBinary, failed = append(route.PattrsBinary, encoded), errors.Join(failed, err)
	}
	if failed == nil {
		failed = s.change(route)
	}
	if failed != nil {
		return fmt.Errorf("cannot send %v: %w", prefix, failed)
	}
	return nil
}

func (s *server) change(route *api.Path) error {
	if route.IsWithdraw {
		// By its path, since deleting by UUID walks the whole table.
		return s.DeletePath(context.Background(), &api.DeletePathRequest{Path: route})
	}
	_, err := s.AddPath(context.Background(), &api.AddPathRequest{Path: route})
	return err
}

func (s *server) encode(a *Attributes) (attributes []wire.PathAttributeInterface) {
	if s.internal {
		attributes = append(attributes, wire.NewPathAttributeLocalPref(a.LocalPref))
	} else if a.Prepend > 0 {
		extra := wire.NewAs4PathParam(wire.BGP_ASPATH_ATTR_TYPE_SEQ, slices.Repeat([]uint32{s.localASN}, a.Prepend))
		attributes = append(attributes, wire.NewPathAttributeAsPath([]wire.AsPathParamInterface{extra}))
	}
	if a.MED != 0 {
		attributes = append(attributes, wire.NewPathAttributeMultiExitDisc(a.MED))
	}
	if len(a.Communities) > 0 {
		attributes = append(attributes, wire.NewPathAttributeCommunities(a.Communities))
	}
	if len(a.LargeCommunities) > 0 {
		var large []*wire.LargeCommunity
		for _, c := range a.LargeCommunities {
			large = append(large, wire.NewLargeCommunity(c[0], c[1], c[2]))
		}
		attributes = append(attributes, wire.NewPathAttributeLargeCommunities(large))
	}
	return attributes
}
