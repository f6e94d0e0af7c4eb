// Package config turns pools, advertisements and peers, ours and MetalLB's, into
// plain values. Each object is judged alone: a bad one is left out, with a fault.
//
// The controller judges, and stores what it accepted (stored.go). The exported fields of
// the values are that stored format, so none may be renamed.
package config

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/allocator"
)

// Config is the valid part of the configuration. It is never changed once built,
// and its lists are sorted by name.
type Config struct {
	Pools  []Pool
	Layer2 []Layer2Advertisement
	BGP    []BGPAdvertisement
	Peers  []Peer
	// Reports has one entry for each object that was read, valid or not.
	Reports []Report

	accepted accepted
}

// UsesMetalLB reports whether MetalLB's objects were taken for ours.
func (c *Config) UsesMetalLB() bool { return c.accepted.UsesMetalLB }

// Ownership says whose MetalLB's objects were taken to be.
func (c *Config) Ownership() Ownership { return c.accepted.Ownership }

// Pool finds a pool by name.
func (c *Config) Pool(name string) (Pool, bool) {
	i, found := slices.BinarySearchFunc(c.Pools, name, func(p Pool, name string) int { return strings.Compare(p.Name, name) })
	if !found {
		return Pool{}, false
	}
	return c.Pools[i], true
}

// AllocatorPools lists the pools as the allocator takes them.
func (c *Config) AllocatorPools() []allocator.Pool {
	pools := make([]allocator.Pool, len(c.Pools))
	for i, p := range c.Pools {
		pools[i] = p.Pool
	}
	return pools
}

// Report is the judgement on one object.
type Report struct {
	Kind string
	Name string
	// MetalLB is true for an object of the metallb.io group, which is never written.
	MetalLB    bool
	Generation int64
	// Fault is why the object is not in use as it stands, or empty.
	Fault string
	// InUse is true when the object is in use, as it stands or in its last good version.
	InUse bool
	// Warnings are about what is in use, but not as written.
	Warnings []string
}

// SameVersion reports whether both are about one generation of one object.
func (r Report) SameVersion(other Report) bool {
	return r.Kind == other.Kind && r.Name == other.Name && r.MetalLB == other.MetalLB && r.Generation == other.Generation
}

// Pool is an address pool.
type Pool struct {
	allocator.Pool
	Labels map[string]string
	// Nodes is set for a pool of node addresses.
	Nodes *v1beta1.NodeAddresses
	// SkipProbe gives addresses out without asking the link whether a host has them.
	SkipProbe bool
	// ReplyViaAnnouncer lets only the node that announces an address send from it.
	ReplyViaAnnouncer bool `json:",omitempty"`
}

// Selectors matches what any of its members matches. An empty list matches everything.
type Selectors []labels.Selector

// Scope is which addresses an advertisement covers, and from which nodes.
type Scope struct {
	Name          string
	Pools         []string
	PoolSelectors Selectors
	Nodes         Selectors
	Services      Selectors
	// Except names pools that are selected, but that the advertisement cannot carry.
	Except []string
}

// Layer2Advertisement asks for ARP and NDP answers.
type Layer2Advertisement struct {
	Scope
	// Interfaces is empty for all.
	Interfaces []string
	Preferred  []Preference
}

// Preference adds Weight to the nodes that it selects.
type Preference struct {
	Weight int
	Nodes  labels.Selector
}

// BGPAdvertisement asks for routes.
type BGPAdvertisement struct {
	Scope
	LengthIPv4, LengthIPv6 int
	// LocalPref is 0 when not set.
	LocalPref        uint32
	Communities      []uint32
	LargeCommunities [][3]uint32
	// Peers is empty for all.
	Peers []string
}

// Peer is a BGP neighbour, with its defaults applied.
type Peer struct {
	Name  string
	Nodes Selectors
	// LocalASN is localASN, or else myASN.
	LocalASN uint32
	// PeerASN is 0 for any AS but our own.
	PeerASN uint32
	// Exactly one of Address and Interface is set.
	Address   netip.Addr
	Interface string
	Port      uint16
	// VRF is the device whose routes lead to the router, or empty for the default VRF.
	VRF string `json:",omitempty"`
	// Source and RouterID are invalid when not set.
	Source, RouterID netip.Addr
	// Connect is 0 when not set.
	Hold, Keepalive, Connect time.Duration
	// Password must never be logged.
	Password        string
	GracefulRestart bool
	MultiHop        bool
	// TakeOver is true when this peer succeeds another daemon's, whose session is then taken as soon as it ends.
	TakeOver bool
	// IPv4 and IPv6 say which routes the session carries.
	IPv4, IPv6 bool
	// BFD is the zero value when BFD is off.
	BFD BFD
}

// KeepsDeadRoutes is false if BFD has the router drop a dead node's routes at once. Graceful restart can outlast BFD.
func (p *Peer) KeepsDeadRoutes() bool { return p.BFD == (BFD{}) || p.GracefulRestart }

// BFD holds a BFD session's settings.
type BFD struct {
	Receive, Transmit time.Duration
	Multiplier        uint8
	Passive           bool
	// MinimumTTL is 0 when not set.
	MinimumTTL uint8
}
