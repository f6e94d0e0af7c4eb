package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/manifest"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/metal"
)

// rehearsal allocates from the input's pools as the controller would, to find clashes between its Services and
// the addresses that they would lose. What it finds are only warnings, because the cluster may have other pools.
type rehearsal struct {
	provider   *metal.Provider
	pools      *allocator.Allocator
	config     *config.Config
	namespaces map[string]labels.Set
	claims     []claim
	// granted are the claims that have addresses.
	granted []claim
}

type claim struct {
	*candidate
	service *corev1.Service
	// named is the forwarding mode that the Service names, if any.
	named    v1beta1.Forwarding
	gets     []providers.Address
	balancer providers.Balancer
	// has are the addresses in the Service's status.
	has      []string
	rejected bool
}

func newRehearsal(c *config.Config, objects []manifest.Object) *rehearsal {
	pools := allocator.New()
	pools.SetPools(c.AllocatorPools())
	r := &rehearsal{provider: metal.New(pools), pools: pools, config: c, namespaces: map[string]labels.Set{}}
	for _, o := range objects {
		if o.GetKind() == "Namespace" {
			r.namespaces[o.GetName()] = o.GetLabels()
		}
	}
	return r
}

func (r *rehearsal) add(c *candidate, s *corev1.Service, spec service.Spec, profile capabilities.Profile, plan capabilities.Plan) {
	has, rejected := presentAddresses(s), plan.Verdict == capabilities.Reject
	if profile.Name() != r.provider.Profile(false) || spec.Request.ClusterIPOnly || len(has) == 0 && (rejected || len(r.config.Pools) == 0) {
		return
	}
	if rejected {
		plan.Families = spec.Request.Families
	}
	balancer := spec.Balancer(s, plan, labels.Merge(r.namespaces[s.Namespace], labels.Set{corev1.LabelMetadataName: s.Namespace}))
	kept := map[capabilities.Family]int{}
	for _, ip := range service.StatusAddresses(s) {
		// The controller does not adopt the list of every node's address that k3s's servicelb leaves.
		if len(has) > len(plan.Families) && r.pools.PoolOf(ip) == "" {
			continue
		}
		if family := service.FamilyOf(ip); slices.Contains(plan.Families, family) && kept[family] < max(1, spec.Request.Pods) && !spec.Request.NodeAddresses {
			balancer.Inherited = append(balancer.Inherited, providers.Address{IP: ip, Ordinal: kept[family]})
			kept[family]++
		}
	}
	next := claim{candidate: c, service: s, balancer: balancer, has: has, rejected: rejected}
	if spec.ForwardingChosen {
		next.named = v1beta1.Forwarding(spec.Request.Forwarding)
	}
	c.inPools.provider, r.claims = profile.Name(), append(r.claims, next)
}

func (r *rehearsal) run(report *Report) {
	for _, c := range r.claims {
		if len(c.balancer.Inherited) == 0 {
			continue
		}
		fixed := c.balancer
		fixed.Request.Listeners = slices.DeleteFunc(slices.Clone(fixed.Request.Listeners), func(l capabilities.Listener) bool { return l.Auto })
		if err := r.provider.Adopt(fixed, providers.Result{Addresses: fixed.Inherited}); err != nil {
			report.warn(c.object, c.object.Position, "The address in its status cannot be adopted: "+err.Error())
		}
	}
	// Those that ask for an address go first, so that the order of the files causes no clash.
	slices.SortStableFunc(r.claims, func(a, b claim) int {
		return cmp.Compare(len(b.balancer.Request.Addresses), len(a.balancer.Request.Addresses))
	})
	refused := slices.DeleteFunc(r.claims, func(c claim) bool { return c.rejected || r.ensure(report, c) == nil })
	balancers := make([]providers.Balancer, len(refused))
	for i, c := range refused {
		balancers[i] = c.balancer
	}
	r.provider.Exchange(balancers)
	for _, c := range refused {
		err := r.ensure(report, c)
		refusal, _ := errors.AsType[*allocator.Error](err)
		switch {
		case err == nil:
		case refusal != nil && refusal.Reason == allocator.EgressNotAllowed:
			c.inPools.refusal = &service.Problem{Reason: string(refusal.Reason), Message: refusal.Message}
		case r.keepsAdopted(report, c):
			report.warn(c.object, c.object.Position, fmt.Sprintf("With only the pools in this input it would keep %s, and its request be refused: %v", strings.Join(c.has, ", "), err))
		case len(c.has) > 0:
			report.warn(c.object, c.object.Position, fmt.Sprintf("With only the pools in this input it would be refused, and %s not served: %v", strings.Join(c.has, ", "), err))
		default:
			report.warn(c.object, c.object.Position, "With only the pools in this input it would get no address: "+err.Error())
		}
	}
}

// keepsAdopted reports whether a refused Service is served all the same, on the addresses that it has.
func (r *rehearsal) keepsAdopted(report *Report, c claim) bool {
	if len(c.balancer.Inherited) == 0 || !slices.Contains(r.pools.Holders(c.balancer.Inherited[0].IP), c.balancer.Service.String()) {
		return false
	}
	c.balancer.Request.Addresses = slices.DeleteFunc(slices.Clone(c.balancer.Request.Addresses), func(asked netip.Addr) bool {
		return slices.ContainsFunc(c.balancer.Inherited, func(has providers.Address) bool { return has.IP.Is4() == asked.Is4() })
	})
	return r.ensure(report, c) == nil
}

// ensure gives a Service its addresses, and warns of how they differ from those that it has.
func (r *rehearsal) ensure(report *Report, c claim) error {
	result, err := r.provider.Ensure(context.Background(), c.balancer)
	if err != nil || result.NodePool != "" && len(c.has) == 0 {
		return err
	}
	warn := func(format string, args ...any) {
		report.warn(c.object, c.object.Position, fmt.Sprintf(format, args...))
	}
	if result.Shortfall != nil {
		warn("With only the pools in this input some pods would go without: %v", result.Shortfall)
	}
	c.gets = result.Addresses
	r.granted = append(r.granted, c)
	var gets []string
	for _, address := range result.Addresses {
		gets = append(gets, address.IP.String())
		pool, exists := r.config.Pool(address.Pool)
		switch {
		case !exists && len(r.config.Pools) > 0:
			warn("It keeps %s, which is in no pool of this input, so only an advertisement that names no pools announces it.", address.IP)
		case exists && announced(r.config, pool, nil, true) && !announced(r.config, pool, c.balancer.Placement.Labels, false):
			warn("No advertisement of pool %s in this input selects it, so nothing would announce %s.", pool.Name, address.IP)
		}
	}
	if lost := slices.DeleteFunc(slices.Clone(c.has), func(address string) bool { return slices.Contains(gets, address) }); len(lost) > 0 {
		warn("It has %s now, and would have %s. If that is not meant, make its requested address, pool and IP families agree with its status.",
			strings.Join(c.has, ", "), cmp.Or(strings.Join(gets, ", "), "the addresses of the nodes of pool "+result.NodePool))
	}
	return nil
}

// fitForwarding finds the modes that the addresses call for, as the controller would.
func (r *rehearsal) fitForwarding(options service.Options) {
	ranged := map[netip.Addr]bool{}
	for _, c := range r.granted {
		for _, address := range c.gets {
			ranged[address.IP] = ranged[address.IP] || c.request.Ranged
		}
	}
	for _, c := range r.granted {
		plan := balancer.Plan{Delivery: v1beta1.DeliveryAnnounced, Forwarding: v1beta1.Forwarding(c.request.Forwarding), RequestedForwarding: c.named}
		besideRanged := false
		for _, address := range c.gets {
			pool, _ := r.config.Pool(address.Pool)
			plan.Addresses = append(plan.Addresses, balancer.Address{Gateway: pool.GatewayFor(address.IP)})
			besideRanged = besideRanged || ranged[address.IP]
		}
		service.FitForwarding(&plan, c.service, options, besideRanged)
		c.inPools.forwarding = capabilities.Forwarding(plan.Forwarding)
	}
}

// announced reports whether an advertisement covers a pool for a Service with these labels, or with anyService for some.
func announced(c *config.Config, pool config.Pool, serviceLabels map[string]string, anyService bool) bool {
	covers := func(scope config.Scope) bool {
		if anyService {
			scope.Services = nil
		}
		return scope.Covers(pool.Name, pool.Labels, serviceLabels)
	}
	return slices.ContainsFunc(c.Layer2, func(a config.Layer2Advertisement) bool { return covers(a.Scope) }) ||
		slices.ContainsFunc(c.BGP, func(a config.BGPAdvertisement) bool { return covers(a.Scope) })
}
