package plan

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/manifest"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/metal"
)

// rehearsal allocates from the input's pools, to find clashes between its Services.
// What it finds are only warnings, because the cluster may have other pools.
type rehearsal struct {
	provider   *metal.Provider
	hasPools   bool
	namespaces map[string]labels.Set
	claims     []claim
}

type claim struct {
	object   manifest.Object
	balancer providers.Balancer
}

func newRehearsal(c *config.Config, objects []manifest.Object) *rehearsal {
	pools := allocator.New()
	pools.SetPools(c.AllocatorPools())
	r := &rehearsal{provider: metal.New(pools), hasPools: len(c.Pools) > 0, namespaces: map[string]labels.Set{}}
	for _, o := range objects {
		if o.GetKind() == "Namespace" {
			r.namespaces[o.GetName()] = o.GetLabels()
		}
	}
	return r
}

func (r *rehearsal) add(o manifest.Object, s *corev1.Service, spec service.Spec, profile capabilities.Profile, plan capabilities.Plan) {
	if !r.hasPools || profile.Name() != r.provider.Profile(false) || plan.Verdict == capabilities.Reject || spec.Request.ClusterIPOnly {
		return
	}
	namespaceLabels := labels.Merge(r.namespaces[s.Namespace], labels.Set{corev1.LabelMetadataName: s.Namespace})
	r.claims = append(r.claims, claim{o, spec.Balancer(s, plan, namespaceLabels)})
}

func (r *rehearsal) run(report *Report) {
	// Those that ask for an address go first, so that the order of the files causes no clash.
	slices.SortStableFunc(r.claims, func(a, b claim) int {
		return cmp.Compare(len(b.balancer.Request.Addresses), len(a.balancer.Request.Addresses))
	})
	for _, c := range r.claims {
		if _, err := r.provider.Ensure(context.Background(), c.balancer); err != nil {
			report.warn(c.object, c.object.Position, "With only the pools in this input it would get no address: "+err.Error())
		}
	}
}
