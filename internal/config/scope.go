package config

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// Matches reports whether the list is empty, or one of its members matches.
func (s Selectors) Matches(set map[string]string) bool {
	return len(s) == 0 || slices.ContainsFunc(s, func(one labels.Selector) bool { return one.Matches(labels.Set(set)) })
}

// Covers reports whether the advertisement applies to a Service's address from a pool.
func (s Scope) Covers(pool string, poolLabels, serviceLabels map[string]string) bool {
	return s.coversPool(pool, poolLabels) && s.Services.Matches(serviceLabels)
}

func (s Scope) coversPool(pool string, poolLabels map[string]string) bool {
	if len(s.PoolSelectors) == 0 && len(s.Pools) > 0 {
		return slices.Contains(s.Pools, pool)
	}
	return slices.Contains(s.Pools, pool) || s.PoolSelectors.Matches(poolLabels)
}
