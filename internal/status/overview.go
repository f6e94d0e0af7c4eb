package status

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/config/live"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/allocator"
)

// Overview reports on the installation, and on the Services of one namespace. It
// takes all Services for "", and for the controller's own namespace.
func (r Reader) Overview(ctx context.Context, namespace string) (Overview, error) {
	o := Overview{Pools: []Pool{}, Services: []Service{}, Nodes: []Node{}}
	home, problem, _ := r.controller(ctx)
	if problem != "" {
		o.Problems = append(o.Problems, problem)
	}
	if namespace == home {
		namespace = metav1.NamespaceAll
	}
	services, err := r.Client.CoreV1().Services(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return o, fmt.Errorf("cannot list Services; name one, or a namespace with -n: %w", err)
	}

	plans := map[string]*balancer.Stored{}
	if list, err := r.Client.LoadBalancers.List(ctx, metav1.ListOptions{}); err != nil {
		o.Notes = append(o.Notes, unread("Pools and announcing nodes are not shown", "LoadBalancers", err))
	} else {
		for i, lb := range list.Items {
			plans[lb.Name] = balancer.Read(&list.Items[i])
		}
		r.addConfig(ctx, &o, home, plans)
	}
	for i := range services.Items {
		svc := &services.Items[i]
		lb := plans[balancer.NameOf(kube.Key{Namespace: svc.Namespace, Name: svc.Name})]
		if lb != nil || service.Ours(svc, "") && service.CloudFinalizer(svc) == "" || service.Current(svc.Status.Conditions, v1beta1.ConditionAllocated).Reason != "" {
			o.Services = append(o.Services, describe(svc, lb))
		}
	}
	r.addNodes(ctx, &o, home)
	return o, nil
}

func (r Reader) addConfig(ctx context.Context, o *Overview, home string, plans map[string]*balancer.Stored) {
	client := *r.Client
	client.Namespace = home
	items, err := live.List(ctx, &client, r.MetalLBNamespace)
	if err != nil {
		o.Notes = append(o.Notes, unread("Some pools or faults may be missing", "pools, advertisements or peers", err))
	}
	c := r.judge(ctx, o, home, items, plans)
	ours := map[string]bool{}
	for _, report := range c.Reports {
		what := report.Kind + " " + report.Name
		if report.MetalLB {
			what += " (MetalLB's)"
		} else if report.Kind == config.KindPool && report.InUse {
			ours[report.Name] = true
		}
		for _, message := range faultsOf(report, items) {
			o.Problems = append(o.Problems, what+": "+message)
		}
	}

	// MetalLB's pools have no status of ours, so use is counted here, as the controller counts it.
	ledger, services := allocator.New(), map[string]int{}
	ledger.SetPools(c.AllocatorPools())
	ledger.SetNodeAddresses(r.nodeAddresses(ctx))
	for _, plan := range plans {
		for _, pool := range plan.Pools() {
			services[pool]++
		}
		for _, address := range plan.Addresses {
			if address.IP.IsValid() {
				// Each address is its own owner, so nothing can clash.
				_ = ledger.Adopt(allocator.Claim{Owner: address.String()}, allocator.Grant{Addresses: []allocator.Address{{Addr: address.IP, Pool: address.Pool}}})
			}
		}
	}
	for _, p := range c.Pools {
		use := ledger.Usage(p.Name)
		pool := Pool{
			Name: p.Name, MetalLB: !ours[p.Name], Services: services[p.Name],
			AssignedIPv4: use.AssignedIPv4, AssignedIPv6: use.AssignedIPv6, AvailableIPv4: use.AvailableIPv4, AvailableIPv6: use.AvailableIPv6,
		}
		for _, addresses := range p.Ranges {
			pool.Addresses = append(pool.Addresses, addresses.String())
		}
		if p.Nodes != nil {
			pool.NodeAddresses = string(p.Nodes.Type)
		}
		o.Pools = append(o.Pools, pool)
	}
}

// faultsOf prefers what the controller wrote on the object, since it also knows
// the Secrets, the nodes and the last good version.
func faultsOf(report config.Report, items []*unstructured.Unstructured) []string {
	var status v1beta1.ConfigStatus
	for _, item := range items {
		if !report.MetalLB && item.GetKind() == report.Kind && item.GetName() == report.Name && item.GroupVersionKind().Group != config.MetalLBGroup {
			if fields, ok := item.Object["status"].(map[string]any); ok {
				// A status that does not decode has no conditions, which is handled below.
				_ = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &status)
			}
		}
	}
	messages := append([]string{report.Fault}, report.Warnings...)
	if len(status.Conditions) > 0 && status.Conditions[0].ObservedGeneration == report.Generation {
		messages = []string{"", service.Current(status.Conditions, v1beta1.ConditionDegraded).Message}
		if accepted := service.Current(status.Conditions, v1beta1.ConditionAccepted); !accepted.OK {
			messages[0] = accepted.Message
		}
	}
	return slices.DeleteFunc(messages, func(message string) bool { return message == "" })
}

// nodeAddresses only refines a count, so it is empty for a user who may not list Nodes.
func (r Reader) nodeAddresses(ctx context.Context) []netip.Addr {
	nodes, err := r.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	var addrs []netip.Addr
	for _, node := range nodes.Items {
		for _, address := range node.Status.Addresses {
			if addr, err := netip.ParseAddr(address.Address); err == nil && address.Type != corev1.NodeHostName {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

func (r Reader) addNodes(ctx context.Context, o *Overview, home string) {
	speakers, err := r.Client.Speakers.List(ctx, metav1.ListOptions{})
	if err != nil {
		o.Notes = append(o.Notes, unread("Nodes are not shown", "Speakers", err))
		return
	}
	leases, err := r.Client.Leases(home).List(ctx, metav1.ListOptions{LabelSelector: kube.SpeakerLeaseLabel})
	live := map[string]bool{}
	if err != nil {
		o.Notes = append(o.Notes, unread("Speakers that have stopped are not marked", "Leases", err))
	} else {
		for _, lease := range leases.Items {
			live[lease.Name] = fresh(lease)
		}
	}
	for _, s := range speakers.Items {
		if s.Namespace == cmp.Or(home, s.Namespace) {
			o.Nodes = append(o.Nodes, Node{
				Name: s.Name, Stale: err == nil && !live[v1beta1.SpeakerLeasePrefix+s.Name], Version: s.Status.Version,
				Layer2Addresses: s.Status.Layer2Addresses, Sessions: s.Status.Sessions, Faults: s.Status.Faults,
			})
		}
	}
	if len(o.Nodes) == 0 {
		o.Problems = append(o.Problems, "No speaker has reported, so nothing is forwarded or announced. Check the speakers' pods and their logs.")
	}
}
