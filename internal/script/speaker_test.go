package script

import (
	"errors"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	clusterview "github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/speaker/decide"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
	"github.com/lb-controller/lb-controller/internal/speaker/source"
)

const (
	renewInterval = 5 * time.Second
	speakerLease  = 5 * renewInterval
	retryDelay    = 500 * time.Millisecond
	probeTime     = 300 * time.Millisecond
)

// speaker is the loop around one decide.Core, as pkg/speaker has it.
type speaker struct {
	*process
	node *node
	// core is nil until the API server has shown the node and the configuration.
	core   *decide.Core
	gossip detector
	layer2 responder
	bgp    sessions
	checks decide.HealthChecks

	// wanted is the State as given, and unapplied true while the kernel has another.
	wanted    dataplane.State
	unapplied bool
	pins      map[string]string
	receipts  []gossip.Receipt

	writing, writeFailed bool
	// owner is the Node, while there is to be a Lease.
	owner *clusterview.Node
}

func startSpeaker(n *node) *speaker {
	s := &speaker{
		process: &process{cluster: n.c, name: n.name, online: func() bool { return !n.unplugged }}, node: n,
		gossip: detector{node: n}, layer2: responder{node: n, claims: map[netip.Addr]decide.Claim{}, paused: true}, bgp: sessions{node: n},
		checks: decide.HealthChecks{Plans: map[string]*decide.HealthCheck{}}, unapplied: true,
	}
	s.after(s.latency(), s.awaitCluster)
	return s
}

func (s *speaker) awaitCluster() {
	stored := get[*corev1.Secret](s.api, key{Namespace: ourNamespace, Name: config.StoredSecret})
	if !s.reachesAPI() || stored == nil || get[*corev1.Node](s.api, key{Name: s.name}) == nil {
		s.after(retryDelay, s.awaitCluster)
		return
	}
	s.core = decide.New(decide.Options{Node: s.name, RestartHold: restartHold, Log: s.logger()})
	events := s.watchCluster()
	s.turn = func() { s.takeTurn(events()) }
	s.gossip.beatAt = s.clock.elapsed
	s.turn()
	s.every(gossipBeat, s.probe)
	s.every(renewInterval, func() { s.renew(speakerLease) })
	s.answerProbes()
}

func (s *speaker) watchCluster() func() decide.Events {
	var last *config.Config
	configs := watch(s.process, "Secret", func(secret *corev1.Secret) (*config.Config, bool) {
		if secret.Name != config.StoredSecret {
			return nil, false
		}
		stored, err := config.FromSecret(secret)
		return stored, err == nil
	})
	nodes := watch(s.process, "Node", clusterview.SlimNode)
	speakers := watch(s.process, "Speaker", clusterview.SlimSpeaker)
	balancers := watch(s.process, "LoadBalancer", source.SlimLoadBalancer)
	endpoints := watch(s.process, "EndpointSlice", clusterview.SlimSlice)
	pods := watch(s.process, "Pod", func(pod *corev1.Pod) (*forwarding.Pod, bool) {
		if pod.Spec.NodeName != s.name {
			return nil, false
		}
		return source.SlimPod(pod)
	})
	return func() decide.Events {
		for _, stored := range configs.drain() {
			if stored != nil {
				last = stored
			}
		}
		events := decide.Events{
			Config: last, ClusterCIDRs: clusterCIDRs, Nodes: nodes.drain(), Speakers: speakers.drain(),
			LoadBalancers: balancers.drain(), Slices: endpoints.drain(), Pods: pods.drain(), Pins: s.pins,
		}
		s.pins = nil
		return events
	}
}

func (s *speaker) takeTurn(events decide.Events) {
	if s.gossip.phase == leaving {
		return
	}
	now := s.clock.now()
	if setup := s.core.Read(events); setup != nil {
		if s.gossip.setMembers(setup.Gossip); setup.Recheck {
			s.gossip.recheck()
		}
	}
	s.gossip.publish()
	local := decide.Local{View: s.gossip.view, Gateways: routerAddresses, Writing: s.writing, WriteFailed: s.writeFailed}
	if s.layer2.linked = !s.node.unplugged; s.layer2.linked {
		local.Links, local.Addresses = []clusterview.Link{s.node.link}, s.node.addresses
	}
	elected := s.core.Elect(now, local)
	tamperWith(s.tamper.onElected, &elected)
	for _, ip := range elected.Withdrawn {
		delete(s.layer2.claims, ip)
	}
	if elected.Rejoin {
		s.layer2.paused = true
		s.askPins(elected.Pinned, s.clock.elapsed+decide.RejoinPatience)
	}

	s.core.Forwarding.SetLinkAddresses(map[netip.Addr]bool{s.node.addresses[0]: true, s.node.addresses[1]: true})
	s.core.Forwarding.SetSockets(s.node.sockets, nil)
	for attempt := s.core.Forward(); attempt != nil; {
		attempt = s.core.Applied(now, s.apply(attempt.Change))
	}

	s.announce(s.core.Announce())
	s.report(s.core.Report(now, decide.Outcome{
		Repairing: func(string) bool { return false }, Answers: s.layer2.answers, Faults: s.core.Forwarding.Faults(), Receipts: s.receipts,
		Sent: s.bgp.sent, SentChanged: s.bgp.changed, Sessions: s.bgp.states(), SessionsStarting: s.bgp.starting(),
	}))
	s.bgp.changed, s.receipts = nil, nil
}

// apply is a dataplane.Backend whose kernel is a State.
func (s *speaker) apply(change dataplane.Change) error {
	tamperWith(s.tamper.onForward, &change)
	s.wanted.Apply(change)
	n := s.node
	if s.unapplied = s.unapplied || !change.Empty(); !s.unapplied {
		return nil
	}
	if wanted := s.wanted.Services[n.refuses]; n.refuses == "all" || wanted != nil && !reflect.DeepEqual(wanted, n.kernel.Services[n.refuses]) {
		return errors.New("no buffer space available")
	}
	n.kernel, s.unapplied = dataplane.State{}, false
	n.kernel.Apply(dataplane.Change(s.wanted))
	s.must(s.connectionsLast(n))
	return nil
}

func (s *speaker) announce(a decide.Announcements) {
	tamperWith(s.tamper.onAnnounce, &a)
	failed := a.Failure != nil
	recovered := s.gossip.failed && !failed
	if failed != s.gossip.failed {
		if s.layer2.yielded, s.gossip.failed = nil, failed; failed {
			s.layer2.yielded = map[netip.Addr]bool{}
		}
		s.bgp.demote(failed)
	}
	s.layer2.set(a.Layer2)
	if a.Joined {
		if s.layer2.paused = false; s.gossip.phase == starting {
			s.gossip.enter(ready)
		}
		s.wake()
	}
	if a.Joined || a.Repeat || recovered {
		s.layer2.announceAll()
	}
	if a.BGP != nil {
		if s.bgp.began == nil {
			s.after(startLimit, s.wake)
		}
		s.bgp.apply(a.BGP)
	}
	if a.HealthChecks.Plans != nil {
		s.checks.Node = a.HealthChecks.Node
		maps.Copy(s.checks.Plans, a.HealthChecks.Plans)
	}
}

func (s *speaker) send(receipt gossip.Receipt) {
	for _, n := range s.node.c.nodes {
		if to := n.speaker; n.name == receipt.Node && s.gossip.hears(n) && !s.losesReceipts {
			receipt.Node = s.name
			to.after(time.Millisecond, func() {
				to.receipts = append(to.receipts, receipt)
				to.wake()
			})
			return
		}
	}
}

func (s *speaker) report(r decide.Report) {
	for _, receipt := range r.Receipts {
		s.send(receipt)
	}
	first := s.owner == nil
	if s.owner = r.Node; first {
		s.renew(speakerLease)
	}
	if r.Status != nil {
		s.writing = true
		o := &v1beta1.Speaker{ObjectMeta: s.owned(s.name), Status: *r.Status.DeepCopy()}
		s.request(func() (object, error) { return s.api.put(o) }, func(_ object, err error) {
			var pause time.Duration
			if s.writeFailed = err != nil; s.writeFailed {
				pause = retryDelay
			}
			s.after(pause, func() {
				s.writing = false
				s.wake()
			})
		})
	}
	s.wakeAt(r.Next)
}

func (s *speaker) owned(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: s.name, UID: s.owner.UID}}}
}

func (s *speaker) renew(duration time.Duration) {
	if s.owner == nil {
		return
	}
	lease := &coordinationv1.Lease{ObjectMeta: s.owned("speaker-" + s.name), Spec: coordinationv1.LeaseSpec{
		LeaseDurationSeconds: new(int32(duration.Seconds())), RenewTime: new(metav1.NewMicroTime(s.clock.now())),
	}}
	s.request(func() (object, error) {
		s.node.renewed = s.clock.elapsed
		return s.api.put(lease)
	}, func(object, error) {})
}

// probe is a beat of gossip and of BGP.
func (s *speaker) probe() {
	if heard, routed := s.gossip.beat(), s.bgp.keepAlive(); heard || routed {
		s.wake()
	}
}

func (s *speaker) linksChanged() {
	if s.core == nil {
		return
	}
	if !s.node.unplugged && s.gossip.phase == apart {
		s.gossip.rejoin()
	}
	s.turn()
	s.layer2.announceAll()
}

// askPins reads the LoadBalancers that were pinned here. It gives up at the deadline.
func (s *speaker) askPins(names []string, deadline time.Duration) {
	s.after(s.latency(), func() {
		if len(names) > 0 && !s.reachesAPI() && s.clock.elapsed < deadline {
			s.after(gossipBeat, func() { s.askPins(names, deadline) })
			return
		}
		s.pins = map[string]string{}
		for _, name := range names {
			if lb := get[*v1beta1.LoadBalancer](s.api, key{Namespace: ourNamespace, Name: name}); lb != nil && s.reachesAPI() {
				s.pins[name] = lb.Status.Node
			}
		}
		s.wake()
	})
}

// leave is what SIGTERM does.
func (s *speaker) leave() {
	s.thaw()
	s.gossip.enter(leaving)
	s.renew(restartHold + renewInterval)
	s.after(2*gossipBeat, s.node.kill)
}

// answerProbes keeps this node's AddressProbe answered.
func (s *speaker) answerProbes() {
	name := key{Namespace: ourNamespace, Name: s.name}
	var seen *v1beta1.AddressProbe
	var hosts int
	s.every(probeTime, func() {
		probe := get[*v1beta1.AddressProbe](s.api, name)
		if probe == nil || !s.reachesAPI() || probe == seen && hosts == s.lan.changes {
			return
		}
		answered := clone(probe)
		answered.Status = v1beta1.AddressProbeStatus{ObservedGeneration: probe.Generation}
		for _, ip := range sortedAddrs(s.lan.hosts) {
			if slices.Contains(probe.Spec.Addresses, ip.String()) {
				answered.Status.Hosts = append(answered.Status.Hosts, v1beta1.Host{IP: ip.String(), HardwareAddress: s.lan.hosts[ip]})
			}
		}
		if reflect.DeepEqual(answered.Status, probe.Status) {
			seen, hosts = probe, s.lan.changes
			return
		}
		s.request(func() (object, error) { return s.api.update(answered, true) }, func(object, error) {})
	})
}
