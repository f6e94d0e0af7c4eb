package allocator

import (
	"fmt"
	"net/netip"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Family is an IP family, spelled as in Kubernetes.
type Family string

// The families.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
)

func familyOf(addr netip.Addr) Family {
	if addr.Is4() {
		return IPv4
	}
	return IPv6
}

// Claim is what one Service asks for. The allocator keeps it, so its maps and
// slices must not be changed afterwards.
type Claim struct {
	// Owner is "namespace/name". It identifies the claim, and appears in messages.
	Owner     string
	Namespace string
	// NamespaceLabels and Labels decide which pools admit the Service.
	NamespaceLabels, Labels map[string]string
	// Local is externalTrafficPolicy Local. Such Services share an address only
	// with each other, and only if they have one Selector.
	Local    bool
	Selector map[string]string
	// Families has the primary first. With OptionalFamilies one of them is enough,
	// and a later Assign adds the other when it can.
	Families         []Family
	OptionalFamilies bool
	// Pool and Addresses are what was asked for by name, if anything.
	Pool       string
	Addresses  []netip.Addr
	SharingKey string
	// Ports are the outside ports whose numbers are given.
	Ports ports.Set
	// Auto are the ports whose outside numbers are to be picked.
	Auto []Block
	// Egress means that pods send from the addresses, which a pool may forbid.
	Egress bool
	// Pods, when set, asks for addresses for each of so many StatefulSet ordinals. Addresses then
	// lists each family's in the order of the ordinals. Such a claim has no SharingKey and no Auto.
	Pods int

	// taken are the addresses of lower ordinals, while a grant is worked out.
	taken []netip.Addr
}

// Block is a run of ports whose outside numbers are to be picked. Blocks with one
// Key get one pick: the lowest of their ports becomes the pick, and the others
// keep their distance from it.
//
// A pick changes only when the Service gets other addresses and it is taken there,
// or when its blocks are edited so that they no longer fit where they are.
type Block struct {
	// Key is the caller's name for the pick, such as the first port of an "auto" entry.
	Key uint16
	ports.Span
}

// Grant is what a Service holds: Addresses, or ports on the nodes of NodePool.
type Grant struct {
	// Addresses are in the order of the ordinals, and then of the claim's families.
	Addresses []Address
	NodePool  string
	// AutoPorts maps each block's Key to the first port picked.
	AutoPorts map[uint16]uint16
	// Warning is set when the Service keeps something that no pool has any more.
	// It gives the cause and the cure.
	Warning string
	// Shortfall says why the highest ordinals have no address, if any has none.
	Shortfall *Error
	// InService tells Adopt that clients use the addresses now, so that they must stay.
	InService bool
}

// Address is an address that a Service holds.
type Address struct {
	Addr netip.Addr
	// Pool has the address, or was the last to have it.
	Pool string
	// Ordinal is the pod that has it, for a claim with Pods.
	Ordinal int
}

// Reason says in one word why a claim was refused.
type Reason string

// The reasons, as the Allocated condition spells them.
const (
	NoPool        Reason = "NoPool"
	PoolExhausted Reason = "PoolExhausted"
	AddressInUse  Reason = "AddressInUse"
	PortConflict  Reason = "PortConflict"
	PortReserved  Reason = "PortReserved"
	// EgressNotAllowed is for an address that pods may not send from.
	EgressNotAllowed Reason = "EgressNotAllowed"
	// Probing passes by itself, once the address has been probed.
	Probing Reason = "Probing"
)

// Error is a refusal. Every error from this package is one.
type Error struct {
	Reason Reason
	// Message names the cause, the other party and the cure.
	Message string
}

func (e *Error) Error() string { return e.Message }

func refuse(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}
