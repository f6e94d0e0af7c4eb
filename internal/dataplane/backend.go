package dataplane

import (
	"context"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

// Backend makes one node's kernel do what a State says. All methods but Run belong to one goroutine.
// A back end is made with a function to call, from any goroutine, when it wants Apply to be called.
type Backend interface {
	// Apply takes a change. When it returns nil, new flows are served by the State. An empty change costs
	// nothing. After an error the change is kept, and Apply repeats the error until it has asked to be called.
	//
	// The first change is the whole State, and whatever else the kernel has of ours is removed.
	Apply(Change) error
	// Retry is Apply, with an attempt even right after an error.
	Retry(Change) error
	// Repairing reports whether flows of a Service that were under way may not follow the State yet. That is
	// seen to in the background, and the back end asks for an Apply when it has got on.
	Repairing(service string) bool
	// Settled reports whether no flow at all waits for that.
	Settled() bool
	// Faults lists what is in the way of packets, as of the last Apply. One that names no LoadBalancer is the whole node's.
	Faults() []v1beta1.Fault
	// Unavailable says why direct Services are served as nat, and the cure. It is empty until something has needed more.
	Unavailable() string
	// Run does the background work until ctx ends.
	Run(ctx context.Context) error
	// Close leaves the kernel as it is, so that packets pass while no speaker runs.
	Close()
}
