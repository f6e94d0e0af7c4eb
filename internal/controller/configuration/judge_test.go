package configuration

import (
	"testing"

	"github.com/lb-controller/lb-controller/internal/config"
)

func TestWhoseMetalLBsObjectsAre(t *testing.T) {
	for name, test := range map[string]struct {
		evidence metalLBEvidence
		want     config.Ownership
	}{
		"a new cluster with MetalLB's files":        {metalLBEvidence{classless: true}, config.UseMetalLB},
		"a trial under a class":                     {metalLBEvidence{theirs: true, marked: true}, config.BesideMetalLB},
		"a trial while MetalLB has no Service":      {metalLBEvidence{}, config.BesideMetalLB},
		"MetalLB has the class, and we have none":   {metalLBEvidence{classless: true, usedBefore: true, theirs: true}, config.BesideMetalLB},
		"a migration of a class":                    {metalLBEvidence{ours: true}, config.UseMetalLB},
		"after it, with no Service left":            {metalLBEvidence{usedBefore: true}, config.UseMetalLB},
		"after it, with a third party in the pool":  {metalLBEvidence{ours: true, theirs: true}, config.UseMetalLB},
		"a trial that took an address of MetalLB's": {metalLBEvidence{ours: true, theirs: true, marked: true}, config.LeavingMetalLB},
		"only the peers are MetalLB's files":        {metalLBEvidence{poolless: true}, config.UseMetalLB},
		"the flag":                                  {metalLBEvidence{forced: true, theirs: true, marked: true}, config.UseMetalLB},
	} {
		if got := test.evidence.ownership(); got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
