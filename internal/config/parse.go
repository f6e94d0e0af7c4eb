package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	strictjson "sigs.k8s.io/json"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

// MetalLBGroup is the API group of MetalLB's objects.
const MetalLBGroup = "metallb.io"

// The kinds that both groups have.
const (
	KindPool       = "IPAddressPool"
	KindLayer2     = "L2Advertisement"
	KindBGP        = "BGPAdvertisement"
	KindPeer       = "BGPPeer"
	KindBFDProfile = "BFDProfile"
	KindCommunity  = "Community"
)

// Resources names each kind's resource.
var Resources = map[string]string{
	KindPool: "ipaddresspools", KindLayer2: "l2advertisements", KindBGP: "bgpadvertisements",
	KindPeer: "bgppeers", KindBFDProfile: "bfdprofiles", KindCommunity: "communities",
}

// Objects is what Parse reads.
type Objects struct {
	// Items may be of any kind. Those that are not configuration are ignored.
	Items []*unstructured.Unstructured
	// Password reads the Secret that a BGPPeer in the namespace names. Its error
	// gives the cause and the cure. When it is nil, Secrets are not checked.
	Password func(namespace, secret string) (string, error)
	// MetalLB says whose MetalLB's objects are.
	MetalLB Ownership
}

// Parse judges each object, and returns the configuration that the valid ones make.
func Parse(objects Objects) *Config { return new(Config).Next(objects) }

// Next is Parse for a later state of the objects: one that has turned bad keeps its value from c.
func (c *Config) Next(objects Objects) *Config {
	kinds, last := byKind(objects.Items), c.accepted
	// Pools may be missing for a moment, as when one is renamed.
	stillUsed := last.UsesMetalLB && slices.ContainsFunc(objects.Items, func(item *unstructured.Unstructured) bool {
		return item.GroupVersionKind().Group == MetalLBGroup
	})
	next := accepted{Ownership: objects.MetalLB, UsesMetalLB: objects.MetalLB == UseMetalLB && (stillUsed || len(metalLBOnly(kinds[KindPool])) > 0)}
	neighbour := newNeighbour(objects)
	// Any other object of MetalLB's is left out without a report, as it is not ours to judge.
	for kind, list := range kinds {
		kinds[kind] = slices.DeleteFunc(list, func(o *object) bool { return o.MetalLB && !objects.MetalLB.uses(kind) })
	}

	pools := resolve(kinds[KindPool], last.Pools, &next.Pools, func(o *object) Pool { return neighbour.avoid(o, readPool(o)) },
		poolsClash, neighbour.poolClash)
	profiles := resolve(kinds[KindBFDProfile], last.Profiles, &next.Profiles, readBFDProfile, nil, nil)
	communities := aliases{}
	for _, some := range resolve(kinds[KindCommunity], last.Communities, &next.Communities, readCommunity, aliasesClash, nil) {
		maps.Copy(communities, some)
	}
	theirPeers := metalLBOnly(kinds[KindPeer])
	peers := resolve(kinds[KindPeer], last.Peers, &next.Peers, func(o *object) Peer {
		p := readPeer(o, profiles, objects.Password)
		p.TakeOver = p.TakeOver || !o.MetalLB && slices.ContainsFunc(theirPeers, func(theirs *object) bool { return theirs.Name == o.Name })
		return p
	}, peersClash, neighbour.peerClash)
	resolve(kinds[KindLayer2], last.Layer2, &next.Layer2, func(o *object) Layer2Advertisement { return readLayer2(o, pools) }, nil, nil)
	sortedPools := byName(pools)
	resolve(kinds[KindBGP], last.BGP, &next.BGP, func(o *object) BGPAdvertisement { return readBGP(o, pools, peers, communities) },
		func(a, older BGPAdvertisement) string { return localPrefsClash(a, older, sortedPools) }, nil)

	result := next.config()
	result.Reports = reportsOf(kinds)
	return result
}

func byKind(items []*unstructured.Unstructured) map[string][]*object {
	kinds := map[string][]*object{}
	for _, item := range items {
		gvk := item.GroupVersionKind()
		if gvk.Group == MetalLBGroup || gvk.Group == v1beta1.GroupVersion.Group {
			report := Report{Kind: gvk.Kind, Name: item.GetName(), MetalLB: gvk.Group == MetalLBGroup, Generation: item.GetGeneration()}
			kinds[gvk.Kind] = append(kinds[gvk.Kind], &object{source: item, Report: report})
		}
	}
	return kinds
}

func reportsOf(kinds map[string][]*object) (reports []Report) {
	for _, o := range kinds["AddressPool"] {
		o.fail("MetalLB's AddressPool is not read. Convert it with `lb-controller migrate`.")
	}
	for _, kind := range []string{KindPool, "AddressPool", KindLayer2, KindBGP, KindPeer, KindBFDProfile, KindCommunity} {
		slices.SortStableFunc(kinds[kind], func(a, b *object) int { return cmp.Or(cmp.Compare(a.Name, b.Name), oursFirst(a, b)) })
		for _, o := range kinds[kind] {
			reports = append(reports, o.Report)
		}
	}
	return reports
}

// resolve picks the value in use for each name of one kind: the first that is good
// of our object, its last good version, MetalLB's object and its last good version.
// Names are taken oldest first, so of two that clash the older stays. trespass says
// why a value would touch what is a running MetalLB's. Both checks may be nil.
func resolve[T any](
	objects []*object, last inUseBy[T], next *inUseBy[T], read func(*object) T, clash func(value, older T) string, trespass func(T) string,
) map[string]T {
	inUse := map[string]T{}
	*next = inUseBy[T]{}
	var admitted []T
	firstClash := func(value T) string {
		if trespass != nil {
			if fault := trespass(value); fault != "" {
				return fault
			}
		}
		for i := 0; clash != nil && i < len(admitted); i++ {
			if fault := clash(value, admitted[i]); fault != "" {
				return fault
			}
		}
		return ""
	}
	for _, namesakes := range oldestFirst(objects) {
		var winner *object
		for _, o := range namesakes {
			if winner != nil {
				o.yieldTo(winner)
				continue
			}
			value := read(o)
			if o.Fault == "" {
				o.Fault = firstClash(value)
			}
			if o.Fault != "" {
				var known bool
				if value, known = last[o.key()]; !known || firstClash(value) != "" {
					continue
				}
				o.Fault += " Its last good version stays in use."
			}
			winner, o.InUse, inUse[o.Name], (*next)[o.key()] = o, true, value, value
			admitted = append(admitted, value)
		}
	}
	return inUse
}

// oldestFirst groups objects by name, ours first. A name is as old as its oldest
// object, so copying one of MetalLB's objects does not change its standing.
func oldestFirst(objects []*object) [][]*object {
	slices.SortStableFunc(objects, func(a, b *object) int {
		return cmp.Or(a.source.GetCreationTimestamp().Compare(b.source.GetCreationTimestamp().Time), cmp.Compare(a.Name, b.Name))
	})
	var groups [][]*object
	index := map[string]int{}
	for _, o := range objects {
		i, seen := index[o.Name]
		if !seen {
			i, index[o.Name] = len(groups), len(groups)
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], o)
		slices.SortStableFunc(groups[i], oursFirst)
	}
	return groups
}

func oursFirst(a, b *object) int {
	switch {
	case a.MetalLB == b.MetalLB:
		return 0
	case a.MetalLB:
		return 1
	}
	return -1
}

// object is one object being judged.
type object struct {
	source *unstructured.Unstructured
	Report
}

// key tells an object from its namesakes, past and present. Keys sort as names do.
func (o *object) key() string { return o.Name + " " + string(o.source.GetUID()) }

// fail records the first fault. Readers carry on, and their value is thrown away.
func (o *object) fail(format string, args ...any) {
	if o.Fault == "" {
		o.Fault = fmt.Sprintf(format, args...)
	}
}

func (o *object) warn(format string, args ...any) {
	o.Warnings = append(o.Warnings, fmt.Sprintf(format, args...))
}

func (o *object) yieldTo(winner *object) {
	if o.MetalLB == winner.MetalLB {
		o.fail("Another %s has this name. Rename one of them.", o.Kind)
		return
	}
	o.warn("The %s %s of the same name is used in its place. Edit that one.", v1beta1.GroupVersion.Group, o.Kind)
}

// decode reads the object's spec, and warns of fields that the type does not have.
func decode[Spec any](o *object) Spec {
	var spec Spec
	if len(validation.IsDNS1123Subdomain(o.Name)) > 0 {
		o.fail("%q is not a valid name. Set metadata.name, in lower-case letters, digits, dashes and dots.", o.Name)
	}
	if version := o.source.GroupVersionKind().Version; !o.MetalLB && version != v1beta1.GroupVersion.Version {
		o.fail("There is no version %s. Write apiVersion: %s.", version, v1beta1.GroupVersion)
	}
	data, err := json.Marshal(o.source.Object["spec"])
	var unknown []error
	if err == nil {
		unknown, err = strictjson.UnmarshalStrict(data, &spec, strictjson.DisallowUnknownFields)
	}
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		o.fail("%s cannot hold this %s. `kubectl explain` gives the field's type and range.",
			strings.TrimSuffix("spec."+mistyped.Field, "."), mistyped.Value)
	} else if err != nil {
		o.fail("The spec cannot be read: %v. Correct that field.", err)
	}
	for _, field := range unknown {
		o.warn("The spec has an %v, which is ignored. Check its spelling.", field)
	}
	return spec
}

func (o *object) selectors(field string, specs []metav1.LabelSelector) Selectors {
	selectors, err := NewSelectors(specs)
	if err != nil {
		o.fail("%s: %v. Correct the selector.", field, err)
	}
	return selectors
}

// bounded gives an optional number, or its default. The bounds repeat our schemas',
// which neither files nor MetalLB's objects have passed.
func bounded[N int32 | uint32](o *object, field string, value *N, fallback, least, most N) N {
	if value == nil {
		return fallback
	}
	if *value < least || *value > most {
		o.fail("%s is %d. Set it from %d to %d.", field, *value, least, most)
	}
	return *value
}
