package status

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/config"
)

// judge makes of the objects what the controller does. What it stored has the last good versions, and whose MetalLB's objects are.
func (r Reader) judge(ctx context.Context, o *Overview, home string, items []*unstructured.Unstructured, plans map[string]*balancer.Stored) *config.Config {
	objects := config.Objects{Items: items}
	stored, err := r.stored(ctx, home)
	if err != nil {
		o.Notes = append(o.Notes, unread("Pools are shown as written, and MetalLB's only if a Service of ours has an address of theirs", "Secrets", err))
	}
	if stored != nil {
		objects.MetalLB = stored.Ownership()
		return stored.Next(objects)
	}
	if !drawOnMetalLB(objects, plans) {
		objects.MetalLB = config.BesideMetalLB
	}
	return config.Parse(objects)
}

// stored is nil if no controller has stored a configuration.
func (r Reader) stored(ctx context.Context, home string) (*config.Config, error) {
	if home == "" {
		return nil, nil
	}
	secrets, err := r.Client.CoreV1().Secrets(home).List(ctx, named(config.StoredSecret))
	if err != nil || len(secrets.Items) == 0 {
		return nil, err
	}
	return config.FromSecret(&secrets.Items[0])
}

func drawOnMetalLB(objects config.Objects, plans map[string]*balancer.Stored) bool {
	pools := objects.MetalLBPools()
	for _, plan := range plans {
		for _, address := range plan.Addresses {
			if pool := pools[address.Pool]; pool != nil && pool.Contains(address.IP) {
				return true
			}
		}
	}
	return false
}
