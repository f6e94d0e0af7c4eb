// Package frontend says what gives an accepted Service its outside addresses and ports.
// The packages metal and cloud are the two kinds, and both keep their books in a Ledger.
package frontend

import (
	"errors"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

// Frontend completes plans.
type Frontend interface {
	// Observe begins each step.
	Observe(source.Changes)
	// Keep reserves the addresses in the status of a Service that has no plan, before any Service is placed.
	Keep(Order)
	// Place answers an Order. It never waits for anything.
	Place(Order) Placement
	// Finish ends each round of planning.
	Finish()
}

// Order is one Service's turn.
type Order struct {
	*source.Service
	Asked    service.Spec
	Balancer providers.Balancer
	// Last is its last good plan, if it has one. Draft is the plan that it asks for,
	// for the Frontend to complete, or nil if that was rejected.
	Last, Draft *balancer.Plan
}

// Placement is the answer to an Order.
type Placement struct {
	// Plan is a new value, or nil. Granted is true if it comes from the Draft, and not from the Last.
	Plan    *balancer.Plan
	Granted bool
	// Undecided is true during a wait that is too short to tell the Service about.
	Undecided bool
	Refusal   service.Check
	Warnings  []service.Problem
}

// RefusalOf describes an error of the Ledger.
func RefusalOf(err error) service.Check {
	if refusal, ok := errors.AsType[*allocator.Error](err); ok {
		return service.Fail(string(refusal.Reason), refusal.Message)
	}
	return service.Fail(service.ReasonProviderError, err.Error())
}

// BalancerOf is a plan in the providers' terms, with its outside ports as they are.
func BalancerOf(p *balancer.Plan) providers.Balancer {
	b := providers.Balancer{
		Service: providers.ServiceName(p.Service.Key), Closed: p.Closed,
		Request: capabilities.Request{
			Listeners: slices.Clone(p.Listeners), Families: p.Families, Addresses: p.RequestedAddresses, SourceRanges: p.SourceRanges,
			Ranged: p.Ranged, Forwarding: capabilities.Forwarding(p.Forwarding), PortsPerPod: p.PortsPerPod,
			Internal: p.Internal, Affinity: p.AffinitySeconds > 0, Local: p.ExternalLocal, Options: p.CloudOptions,
			AffinityMode: capabilities.AffinityMode(p.Affinity), Pods: p.Ordinals(),
		},
		Plan: capabilities.Plan{Verdict: p.Verdict, Families: p.Families, Passthrough: p.Delivery != v1beta1.DeliveryNodePorts, Parts: slices.Clone(p.Parts)},
	}
	for i, part := range p.Parts {
		b.Plan.Parts[i].Widened = !ports.NewSet(part.Listeners...).Subtract(p.Ports()).Empty()
	}
	for _, address := range p.Inherited {
		b.Inherited = append(b.Inherited, providers.Address{IP: address.IP, Hostname: address.Hostname})
	}
	return b
}

// AddressesOf gives what a provider gave, in a plan's terms.
func AddressesOf(result providers.Result) (addresses []balancer.Address) {
	for _, given := range result.Addresses {
		addresses = append(addresses, balancer.Address{IP: given.IP, Hostname: given.Hostname, Pool: given.Pool, Parts: given.Parts, Ordinal: given.Ordinal})
	}
	return addresses
}
