// Package configuration decides which pools, peers and advertisements are in use, stores
// that for the speakers, and reports on each object.
package configuration

import (
	"net/netip"
	"reflect"
	"slices"
	"time"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/source"
)

const retryDelay = 2 * time.Second

// Judge owns the configuration that is in use, and the Secret from which speakers read it.
type Judge struct {
	// Config is a new pointer after each change.
	Config *config.Config

	agenda  *agenda.Agenda
	cluster *source.Cluster
	// Config was made from these.
	objects      *config.Objects
	metalLBPools map[string]*netipx.IPSet
	ownership    config.Ownership

	// secret is the latest copy of the Secret. storedIn is the copy that was found to hold stored.
	secret, storedIn *corev1.Secret
	stored           *config.Config
	writing          bool
	retry            agenda.Retry
}

// NewJudge returns a Judge that has no Config until its first Step.
func NewJudge(a *agenda.Agenda, cluster *source.Cluster) *Judge {
	return &Judge{agenda: a, cluster: cluster}
}

// Step judges again if the objects have changed, or the Services that show whose MetalLB's objects are.
func (j *Judge) Step(changes source.Changes, news source.News) {
	for _, secret := range changes.StoredConfig {
		j.observeSecret(secret)
	}
	if j.Config == nil {
		j.Config = j.lastStored()
	}
	edited := changes.Config != nil && changes.Config != j.objects
	if edited {
		j.objects, j.metalLBPools = changes.Config, changes.Config.MetalLBPools()
	}
	if edited || news.Evidence {
		ownership := j.evidence().ownership()
		if ownership != j.ownership && len(j.metalLBPools) > 0 {
			j.cluster.Log.Info("MetalLB's objects changed hands", "usedByUs", ownership == config.UseMetalLB)
		}
		if edited || ownership != j.ownership {
			j.ownership = ownership
			j.accept(j.Config.Next(config.Objects{Items: j.objects.Items, Password: j.objects.Password, MetalLB: ownership}))
		}
	}
	j.store()
}

// lastStored is what an earlier term accepted, so that a bad edit's last good version outlives restarts.
func (j *Judge) lastStored() *config.Config {
	if j.secret != nil {
		stored, err := config.FromSecret(j.secret)
		if err == nil {
			return stored
		}
		j.cluster.Log.Warn("the stored configuration is unusable, and will be replaced", "error", err)
	}
	return &config.Config{}
}

func (j *Judge) accept(next *config.Config) {
	for _, r := range next.Reports {
		if slices.ContainsFunc(j.Config.Reports, func(old config.Report) bool {
			old.Generation = r.Generation
			return old.Name == r.Name && reflect.DeepEqual(old, r)
		}) {
			continue
		}
		log := j.cluster.Log.With("kind", r.Kind, "name", r.Name, "metallb", r.MetalLB)
		if r.Fault != "" {
			log.Warn("Configuration object is not accepted", "fault", r.Fault)
		}
		for _, warning := range r.Warnings {
			log.Warn("Configuration object is not used as written", "warning", warning)
		}
	}
	j.Config = next
	for key := range j.cluster.Services {
		j.agenda.Replan(key)
	}
}

func (j *Judge) observeSecret(latest *corev1.Secret) {
	if latest == nil || j.secret == nil || source.Newer(latest, j.secret) {
		j.secret, j.retry = latest, agenda.Retry{}
	}
}

func (j *Judge) store() {
	if j.writing || j.Config == j.stored && j.secret == j.storedIn || j.agenda.Before(agenda.Key{}, j.retry.NotBefore) {
		return
	}
	accepted := j.Config
	done := func(written runtime.Object, err error) {
		if j.writing = false; err == nil {
			j.stored, j.storedIn, j.retry = accepted, written.(*corev1.Secret), agenda.Retry{}
			j.observeSecret(j.storedIn)
			return
		}
		j.retry.Fail(j.agenda.Now, err, retryDelay, retryDelay)
		j.cluster.Log.Warn("cannot store the configuration, and will try again", "error", err)
	}
	verb, meta := agenda.Create, metav1.ObjectMeta{Name: config.StoredSecret}
	if j.secret != nil {
		verb, meta = agenda.Update, j.secret.ObjectMeta
	}
	switch data, err := j.Config.SecretData(); {
	case err != nil:
		done(nil, err)
	case j.secret != nil && reflect.DeepEqual(j.secret.Data, data):
		done(j.secret, nil)
	default:
		j.writing = true
		j.agenda.Send(&agenda.Write{Verb: verb, Object: &corev1.Secret{ObjectMeta: meta, Data: data}, Done: done})
	}
}

// BesideMetalLB reports whether MetalLB has pools that are left to it.
func (j *Judge) BesideMetalLB() bool {
	return j.ownership != config.UseMetalLB && len(j.metalLBPools) > 0
}

// metalLBEvidence is what shows whether we have replaced MetalLB, or run beside it.
type metalLBEvidence struct {
	forced, classless bool
	// usedBefore is true if the last configuration took MetalLB's objects for ours.
	usedBefore bool
	// ours and theirs are true if a Service that we serve, or one that we do not, has an address of
	// MetalLB's pools. marked is true if MetalLB has signed one of the latter as its own.
	ours, theirs, marked bool
	// poolless is true if Services are served while MetalLB has no pool, so that it serves none.
	poolless bool
}

func (e metalLBEvidence) ownership() config.Ownership {
	switch {
	case e.forced, e.ours && !e.marked:
		return config.UseMetalLB
	case e.ours:
		return config.LeavingMetalLB
	case !e.theirs && (e.classless || e.usedBefore || e.poolless):
		return config.UseMetalLB
	}
	return config.BesideMetalLB
}

func (j *Judge) evidence() metalLBEvidence {
	c, pools := j.cluster, j.metalLBPools
	evidence := metalLBEvidence{forced: c.TakeOverMetalLB, classless: c.Class == "", usedBefore: j.Config.UsesMetalLB()}
	if len(pools) == 0 {
		evidence.poolless = len(c.Services) > 0
		return evidence
	}
	inPools := func(ip netip.Addr) bool {
		for _, pool := range pools {
			if pool.Contains(ip) {
				return true
			}
		}
		return false
	}
	for _, other := range c.Others {
		if slices.ContainsFunc(other.Addresses, inPools) {
			evidence.theirs, evidence.marked = true, evidence.marked || other.ByMetalLB
		}
	}
	for key, s := range c.Services {
		if s.Plan != nil {
			// By the pool's name too, since MetalLB's pool may have been widened over an address of ours.
			evidence.ours = slices.ContainsFunc(s.Plan.Addresses, func(a balancer.Address) bool { return pools[a.Pool] != nil && pools[a.Pool].Contains(a.IP) })
		} else if _, other := c.Others[key]; !other {
			evidence.ours = s.Asks(c.Class) && slices.ContainsFunc(s.Shown(), inPools)
		}
		if evidence.ours {
			break
		}
	}
	return evidence
}
