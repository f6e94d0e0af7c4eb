package controller

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// A pod's port can send from only one Service's address. Nodes give it to the
// oldest Service; the controller finds the others, to tell them.

// identities holds the claims on each pod address. Services that claim the same ports
// form one group, so that many Services on one pod cost little more than one.
type identities map[netip.Addr][]*identityGroup

type identityGroup struct {
	ports ports.Set
	// members has the oldest first.
	members []identityMember
}

type identityMember struct {
	created int64
	name    string
	entry   *entry
}

func seniorFirst(a, b identityMember) int {
	return cmp.Or(cmp.Compare(a.created, b.created), cmp.Compare(a.name, b.name))
}

// identityClaim is the ports of one pod that send from a Service's address.
type identityClaim struct {
	ip     netip.Addr
	pod    string
	ports  ports.Set
	member identityMember
}

func (c *controller) identityClaims(e *entry) []identityClaim {
	spec := &e.stored.Spec
	if !cluster.GivesIdentity(spec, spec.Forwarding == v1beta1.ForwardingDirect) {
		return nil
	}
	member := identityMember{spec.Service.Created.Unix(), e.stored.Name, e}
	var claims []identityClaim
	for _, slice := range c.endpoints.Of(e.key) {
		var spans []ports.Span
		for _, listener := range spec.Listeners {
			target, found := listener.TargetPort, true
			if listener.ServicePort != nil {
				target, found = slice.Port(*listener.ServicePort)
			}
			if found {
				spans = append(spans, movedTo(cluster.SpanOf(listener.PortRange), target))
			}
		}
		set := ports.NewSet(spans...)
		for _, endpoint := range slice.Endpoints {
			if endpoint.Pod != "" && !c.nodeView().owns[endpoint.IP] && slices.ContainsFunc(spec.Families, servesFamily(endpoint.IP)) {
				claims = append(claims, identityClaim{endpoint.IP, endpoint.Pod, set, member})
			}
		}
	}
	return claims
}

// claimIdentity replaces an entry's claims, and touches the Services that it wins or loses a port to.
func (c *controller) claimIdentity(e *entry, claims []identityClaim) {
	if slices.EqualFunc(e.identity, claims, func(a, b identityClaim) bool {
		return a.ip == b.ip && a.member == b.member && a.ports.Equal(b.ports)
	}) {
		return
	}
	for _, claim := range e.identity {
		c.editGroup(claim, func(members []identityMember, at int, present bool) []identityMember {
			if !present {
				return members
			}
			return slices.Delete(members, at, at+1)
		})
	}
	for _, claim := range claims {
		c.editGroup(claim, func(members []identityMember, at int, present bool) []identityMember {
			if present {
				return members
			}
			return slices.Insert(members, at, claim.member)
		})
	}
	e.identity = claims
}

func (c *controller) editGroup(claim identityClaim, edit func(members []identityMember, at int, present bool) []identityMember) {
	groups := c.identities[claim.ip]
	i := slices.IndexFunc(groups, func(group *identityGroup) bool { return group.ports.Equal(claim.ports) })
	if i < 0 {
		i, groups = len(groups), append(groups, &identityGroup{ports: claim.ports})
	}
	at, present := slices.BinarySearchFunc(groups[i].members, claim.member, seniorFirst)
	if groups[i].members = edit(groups[i].members, at, present); len(groups[i].members) == 0 {
		groups = slices.Delete(groups, i, i+1)
	}
	if c.identities[claim.ip] = groups; len(groups) == 0 {
		delete(c.identities, claim.ip)
	}
	if at > 0 {
		return
	}
	for _, group := range groups {
		if !group.ports.Intersect(claim.ports).Empty() {
			for _, member := range group.members {
				c.touch(member.entry)
			}
		}
	}
}

// identityTaken words the first port that an older Service has, if there is one.
func (c *controller) identityTaken(e *entry) string {
	c.claimIdentity(e, c.identityClaims(e))
	for _, claim := range e.identity {
		winner, lost := claim.member, ports.Set{}
		for _, group := range c.identities[claim.ip] {
			if seniorFirst(group.members[0], winner) < 0 {
				if common := group.ports.Intersect(claim.ports); !common.Empty() {
					winner, lost = group.members[0], common
				}
			}
		}
		if winner != claim.member {
			return fmt.Sprintf("Pod %s sends from %s as the older Service %s, not as this one. Give each Service its own pods or its own targetPorts.",
				claim.pod, abridge(texts(lost.Spans()), 4, ", "), winner.entry.key)
		}
	}
	return ""
}
