// Package capabilities decides whether, and how, a provider can carry a Service.
//
// A Profile holds the facts about one kind of load balancer, and a Matrix holds
// the profiles. They are data: Decide names no provider, and is a pure function
// of a Request and a Profile.
package capabilities
