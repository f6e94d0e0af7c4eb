package capabilities

import "time"

// Options are what a Service asks of a cloud under that cloud's own annotation keys.
// The zero value asks for nothing.
type Options struct {
	// StaticAddresses names addresses that the cloud's account owns, in the cloud's own
	// terms: allocation IDs on AWS, resource names on Google Cloud, and NAME or GROUP/NAME on Azure.
	StaticAddresses []string
	// CrossZone is nil for the driver's default.
	CrossZone *bool
	// PreserveClientIP says whether AWS leaves the client's address on TCP packets. If nil, Request.KeepsClientAddress decides.
	PreserveClientIP *bool
	// GlobalAccess lets other regions reach an internal balancer.
	GlobalAccess bool
	// IdleTimeout is 0 for the driver's default.
	IdleTimeout time.Duration
	// NetworkTier is Google Cloud's "Standard" or "Premium", or empty for the project's.
	NetworkTier string
	// ProxyProtocol is the version of the PROXY protocol that targets get, or 0.
	ProxyProtocol int
}

// KeepsClientAddress reports whether nodes should see a TCP client's address, on a provider that can hide it. With it, a node
// that an internal balancer sends to itself gets a packet from its own address, and drops it. So there it is kept only where it has a use.
func (r *Request) KeepsClientAddress() bool {
	if asked := r.Options.PreserveClientIP; asked != nil {
		return *asked
	}
	return !r.Internal || r.Affinity || r.AffinityMode == ByClient || r.Ranged || r.Local && r.Options.ProxyProtocol == 0
}
