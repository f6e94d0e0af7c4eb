package script

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

const (
	// quietTime outlasts every timer that leads to a write.
	quietTime = 40 * time.Second
	// patience is how long anything may take.
	patience = 5 * time.Minute
)

// cluster is everything that one script drives.
type cluster struct {
	clock    *clock
	api      *apiServer
	settings source.Settings
	replicas []*replica
	leader   leaderLease
	nodes    []*node
	lan      lan
	router   router
	cloud    *cloud

	random *rand.Rand
	// jitter makes some messages slow, and flaky has the API server lose requests and answers.
	jitter, flaky, losesReceipts bool
	// lag delays one process's watch of one kind, by "process kind".
	lag    map[string]time.Duration
	tamper tampering

	// client is the process whose request is being served. It is empty for the user and for Kubernetes.
	client string
	// writes and events are the rows of their tables. Neither has Leases.
	writes, events [][]string
	wroteAt        time.Duration
	promises       map[key]promise
	// quiet keeps no log.
	quiet bool
	log   bytes.Buffer
	// failure is the first thing that went wrong while time passed.
	failure error
}

// newCluster takes the arguments of the command "cluster".
func newCluster(args []string, tamper tampering, quiet bool) (*cluster, error) {
	c := &cluster{
		clock: &clock{}, tamper: tamper, quiet: quiet, lag: map[string]time.Duration{}, promises: map[key]promise{},
		lan:      lan{hosts: map[netip.Addr]string{}, neighbours: map[netip.Addr]neighbour{}},
		router:   router{tables: map[connection]*table{}},
		settings: source.Settings{Namespace: ourNamespace, APIServer: apiAddress, MetalLBNamespace: "metallb-system", Matrix: capabilities.Builtin()},
	}
	c.api, c.cloud = newAPIServer(c.clock), &cloud{c: c, frontEnds: map[key]*frontEnd{}}

	flags := flag.NewFlagSet("cluster", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	nodes, manual, seed := flags.Int("nodes", 3, ""), flags.Bool("manual", false, ""), flags.Uint64("jitter", 0, "")
	flags.StringVar(&c.settings.Class, "class", "", "")
	flags.BoolVar(&c.settings.TakeOverMetalLB, "take-over-metallb", false, "")
	flags.StringVar((*string)(&c.settings.DefaultForwarding), "default-forwarding", "", "")
	flags.Func("cloud", "", func(name string) error {
		if c.settings.Provider, c.cloud.profiles = c.cloud, cloudProfiles[name]; c.cloud.profiles[0] == "" {
			return errors.New("it must be aws, azure or gcp")
		}
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	c.random, c.jitter = rand.New(rand.NewPCG(*seed, 0)), *seed != 0

	for kind := range kinds {
		if kind != "Lease" {
			c.api.observe(kind, c.noteWrite)
		}
	}
	c.runKubernetes()
	c.guardInvariants()
	for _, name := range []string{"default", ourNamespace} {
		_, err := c.api.create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelMetadataName: name}}})
		c.must(err)
	}
	for range *nodes {
		c.addNode()
	}
	c.replicas = []*replica{{c: c, name: "controller"}, {c: c, name: "controller-2"}}
	if *manual {
		return c, c.failure
	}
	c.replicas[0].start()
	for _, n := range c.nodes {
		n.start()
	}
	return c, c.wait(5 * time.Second)
}

func (c *cluster) must(err error) {
	if c.failure == nil && err != nil {
		c.failure = fmt.Errorf("at %v: %w", c.clock.elapsed.Round(time.Millisecond), err)
	}
}

// latency is how long one message is under way.
func (c *cluster) latency() time.Duration {
	most := 4 * time.Millisecond
	if !c.jitter {
		return time.Millisecond
	} else if c.random.IntN(20) == 0 {
		most = 500 * time.Millisecond
	}
	return time.Duration(c.random.Int64N(int64(most)))
}

func (c *cluster) noteWrite(before, after object) {
	c.wroteAt = c.clock.elapsed
	if c.client == "" {
		return
	}
	verb := "update"
	switch {
	case before == nil:
		verb = "create"
	case after == nil:
		verb = "delete"
	case sameSpec(before, after) && slices.Equal(before.GetFinalizers(), after.GetFinalizers()):
		verb = "report"
	}
	o := either(after, before)
	c.writes = append(c.writes, []string{c.client, verb, kindOf(o), strings.TrimPrefix(strings.TrimPrefix(short(keyOf(o)), ourNamespace), "/")})
}

func (c *cluster) wait(duration time.Duration) error {
	c.clock.advance(duration, func() bool { return c.failure != nil })
	return c.failure
}

// settle lets time pass until nothing but Leases has been written for quietTime.
func (c *cluster) settle() error {
	start := c.clock.elapsed
	for c.failure == nil {
		left := max(start, c.wroteAt) + quietTime - c.clock.elapsed
		if left <= 0 {
			break
		}
		if c.clock.elapsed-start > patience {
			return violation{"comes to rest", fmt.Sprintf("after %v the writes go on: %v", patience, c.writes[max(0, len(c.writes)-6):])}
		}
		_ = c.wait(left) // The loop looks at the failure.
	}
	return c.failure
}

// await lets time pass until check passes, and no longer.
func (c *cluster) await(check func() error) error {
	err := check()
	if err != nil {
		c.clock.advance(patience, func() bool {
			err = check()
			return err == nil || c.failure != nil
		})
	}
	if c.failure != nil {
		return c.failure
	}
	return err
}
