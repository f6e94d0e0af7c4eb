package planner

import (
	"strings"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/service"
)

const (
	// patienceOnMachines is for nodes that have a providerID.
	patienceOnMachines = 5 * time.Second
	// patienceBesideMarks is for a cluster with a cloud's finalizers, whose controller may be busy with another Service.
	patienceBesideMarks = time.Minute
)

// classless gives a cloud's own controller, where there may be one, the time to take a Service that
// has no class. Such a controller takes them all, and marks each with a finalizer before all else.
type classless struct {
	agenda  *agenda.Agenda
	cluster *source.Cluster
	// unmarkedSince is when each was first seen without such a finalizer. It is zero for one that has it.
	unmarkedSince map[agenda.Key]time.Time
	patience      time.Duration
	validUntil    time.Time
}

// leftToCloud reports whether a Service is, or may yet become, that controller's. One that we serve already stays ours.
func (c *classless) leftToCloud(s *source.Service) bool {
	if s.Object == nil || !service.Classless(s.Object) || c.cluster.Class != "" || served(s) {
		return false
	}
	since, known := c.unmarkedSince[s.Key]
	if mark := service.CloudFinalizer(s.Object); mark != "" {
		if c.unmarkedSince[s.Key] = (time.Time{}); !known || !since.IsZero() {
			c.cluster.Log.Info(service.LeftToCloud(mark), "service", s.Key.String())
		}
		return true
	}
	// An address without the mark is not the cloud's. While it waited, another Service could be given it.
	if len(s.Object.Status.LoadBalancer.Ingress) > 0 || s.Condition(v1beta1.ConditionAnnounced).Reason != "" {
		return false
	}
	// Finding the patience looks at all Services, so that is done at most once a second.
	if !c.agenda.Now.Before(c.validUntil) {
		c.patience, c.validUntil = c.findPatience(), c.agenda.Now.Add(time.Second)
	}
	if since.IsZero() && c.patience > 0 {
		since, c.unmarkedSince[s.Key] = c.agenda.Now, c.agenda.Now
	}
	return c.agenda.Now.Sub(since) < c.patience && c.agenda.Before(s.Key, c.validUntil)
}

func served(s *source.Service) bool { return s.Stored != nil || s.HasFinalizer() }

func (c *classless) findPatience() (wait time.Duration) {
	for _, s := range c.cluster.Services {
		switch {
		case s.Object == nil || !service.Classless(s.Object):
		case service.CloudFinalizer(s.Object) != "":
			wait = patienceBesideMarks
		case served(s):
			return 0 // Nobody else wanted that one.
		}
	}
	for _, node := range c.cluster.Nodes.ByName {
		if node.ProviderID != "" && !strings.HasPrefix(node.ProviderID, "kind:") {
			return max(wait, patienceOnMachines)
		}
	}
	return wait
}
