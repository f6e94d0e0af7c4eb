package speaker

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/layer2"
)

// addressProbe answers this node's AddressProbe, on a goroutine of its own.
type addressProbe struct {
	client *kube.Client
	log    *slog.Logger
	wake   kube.Wake
	feed   *kube.Feed[*v1beta1.AddressProbe]
	prober *layer2.Prober
	// served has each LoadBalancer's addresses, and belongs to the speaker's loop.
	served map[string][]netip.Addr
	// informed is signalled once the prober knows of all of those.
	informed kube.Wake
}

func newAddressProbe(client *kube.Client, options Options) *addressProbe {
	wake := kube.NewWake()
	return &addressProbe{
		client: client, log: options.Log, wake: wake, prober: layer2.NewProber(wake), served: map[string][]netip.Addr{}, informed: kube.NewWake(),
		feed: kube.NewFeed(client.AddressProbes, kube.Filter{Fields: "metadata.name=" + options.Node},
			func(probe *v1beta1.AddressProbe) (*v1beta1.AddressProbe, bool) { return probe, true }, wake),
	}
}

// note keeps the prober off the addresses that our own nodes answer for. The first call has every LoadBalancer.
func (p *addressProbe) note(changes map[kube.Key]*balancer.Stored) {
	for key, stored := range changes {
		var now []netip.Addr
		if stored != nil {
			now = stored.IPs()
		}
		for _, ip := range now {
			p.prober.Serve(ip, +1)
		}
		for _, ip := range p.served[key.Name] {
			p.prober.Serve(ip, -1)
		}
		if p.served[key.Name] = now; now == nil {
			delete(p.served, key.Name)
		}
	}
	p.informed.Signal()
}

func (p *addressProbe) run(ctx context.Context) {
	go p.feed.Run(ctx)
	defer p.prober.Close()
	select {
	case <-ctx.Done():
	case <-p.informed:
	}
	var object *v1beta1.AddressProbe
	var addresses []netip.Addr
	for ctx.Err() == nil {
		for _, object = range p.feed.Drain() {
			if addresses = nil; object != nil {
				addresses = balancer.ParseAddrs(object.Spec.Addresses)
			}
		}
		found, err := p.prober.Step(addresses)
		if object != nil {
			object = p.report(ctx, object, found, err)
		}
		select {
		case <-ctx.Done():
		case <-p.wake:
		case <-time.After(time.Until(found.Next)):
		}
	}
}

// report writes the status if it has changed, and returns the object as it then is.
func (p *addressProbe) report(ctx context.Context, object *v1beta1.AddressProbe, found layer2.Findings, failure error) *v1beta1.AddressProbe {
	next := *object
	switch {
	case failure != nil:
		next.Status = v1beta1.AddressProbeStatus{Failure: failure.Error()}
	case found.Settled:
		next.Status = v1beta1.AddressProbeStatus{ObservedGeneration: object.Generation}
		for _, ip := range slices.SortedFunc(maps.Keys(found.Hosts), netip.Addr.Compare) {
			next.Status.Hosts = append(next.Status.Hosts, v1beta1.Host{IP: ip.String(), HardwareAddress: found.Hosts[ip].String()})
		}
	}
	if equality.Semantic.DeepEqual(next.Status, object.Status) {
		return object
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	written, err := p.client.AddressProbes.UpdateStatus(ctx, &next, metav1.UpdateOptions{})
	if err != nil {
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			p.log.Warn("cannot report which addresses are in use, and will try again", "error", err)
		}
		written = nil
	}
	return cmp.Or(written, object)
}
