package routes

import (
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/config"
)

// Attributes are what a route says besides its prefix and next hop.
type Attributes struct {
	// LocalPref reaches iBGP peers only.
	LocalPref uint32
	// Prepend is how many extra times eBGP peers see our AS in the path.
	Prepend int
	// MED is left out when 0.
	MED              uint32
	Communities      []uint32
	LargeCommunities [][3]uint32
}

// Equal reports whether a router would see no difference.
func (a *Attributes) Equal(b *Attributes) bool {
	return a.LocalPref == b.LocalPref && a.Prepend == b.Prepend && a.MED == b.MED &&
		slices.Equal(a.Communities, b.Communities) && slices.Equal(a.LargeCommunities, b.LargeCommunities)
}

// Changes are to one peer's routes. Nil attributes withdraw the prefix.
type Changes map[netip.Prefix]*Attributes

// Update is a batch of changes. It is never changed once made.
type Update struct {
	// Peers are all the node's peers. One that is new starts with no routes.
	Peers []config.Peer
	// NodeAddresses are next hops of last resort, for a family that a session's interface lacks.
	NodeAddresses []netip.Addr
	// Routes holds the changes, by peer name.
	Routes map[string]Changes
	// Previous is what the speaker before this one last reported. Only the first batch's is read.
	Previous []v1beta1.Session
}
