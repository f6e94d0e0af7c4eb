package source

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/service"
)

// sliceLag is how long EndpointSlices may take to follow a change of spec.ports. A Service with no pods gets none.
const sliceLag = 2 * time.Second

// apiService is the Service whose endpoints are the API servers.
var apiService = agenda.Key{Namespace: "default", Name: "kubernetes"}

// Cluster is what has been seen. Other packages only read its fields.
type Cluster struct {
	Settings
	Services   map[agenda.Key]*Service
	Others     map[agenda.Key]Other
	Namespaces map[string]Namespace
	Endpoints  cluster.Endpoints
	Nodes      *Nodes

	agenda *agenda.Agenda
	// deleted holds the LoadBalancers that we deleted, until the watch has caught up.
	deleted map[agenda.Key]types.UID
}

// Namespace is what matters of one.
type Namespace struct {
	UID    types.UID
	Labels map[string]string
}

// Service is the newest copies of a Service and of its LoadBalancer, from a watch or from our own write. Either may be nil.
type Service struct {
	Key        agenda.Key
	Object     *corev1.Service
	Stored     *balancer.Stored
	StoredMeta metav1.ObjectMeta
	// Plan is the last good plan, or nil. Only the planner sets it.
	Plan *balancer.Plan
	// SlicesDueBy is when its EndpointSlices will have caught up with it.
	SlicesDueBy time.Time
}

// PlanOf is a Service's last good plan, or nil.
func (c *Cluster) PlanOf(key agenda.Key) *balancer.Plan {
	if s := c.Services[key]; s != nil {
		return s.Plan
	}
	return nil
}

// News is what later stages need to know of one batch of changes.
type News struct {
	// Found are the Services whose LoadBalancer has appeared.
	Found []*Service
	// Occupied has, for each source whose knowledge has changed, the addresses that something else has.
	Occupied map[string]map[netip.Addr]string
	// Evidence is true if a Service may have changed what we know of who serves MetalLB's pools.
	Evidence bool
}

// New returns a Cluster of which nothing has been seen.
func New(settings Settings, a *agenda.Agenda) *Cluster {
	return &Cluster{
		Settings: settings, Services: map[agenda.Key]*Service{}, Others: map[agenda.Key]Other{}, Namespaces: map[string]Namespace{},
		Nodes: newNodes(a, settings.Log), agenda: a, deleted: map[agenda.Key]types.UID{},
	}
}

// Apply takes a batch of changes.
func (c *Cluster) Apply(changes Changes) News {
	news := News{Occupied: map[string]map[netip.Addr]string{}}
	for key, namespace := range changes.Namespaces {
		c.observeNamespace(key.Name, namespace)
	}
	if c.Nodes.apply(changes) {
		for key := range c.Services {
			c.agenda.Review(key)
		}
	}
	for key, lb := range changes.LoadBalancers {
		c.observeLoadBalancer(balancer.ServiceOf(key.Name), lb, &news)
	}
	for key, watched := range changes.Services {
		c.observeService(key, cmp.Or(watched, &WatchedService{}), &news)
	}
	apiMoved := c.agenda.Starting
	for name, slice := range changes.Slices {
		c.Endpoints.Set(name, slice, func(key agenda.Key) {
			if apiMoved = apiMoved || key == apiService; c.Services[key] != nil {
				c.Services[key].SlicesDueBy = time.Time{}
				c.agenda.Replan(key)
			}
		})
	}
	if apiMoved {
		news.Occupied["API servers"] = occupiedBy("the API server's address", c.apiServers())
	}
	return news
}

func (c *Cluster) observeNamespace(name string, namespace *corev1.Namespace) {
	if namespace == nil {
		delete(c.Namespaces, name)
		return
	}
	c.Namespaces[name] = Namespace{namespace.UID, namespace.Labels}
	for key := range c.Services {
		if key.Namespace == name {
			c.agenda.Replan(key)
		}
	}
}

func (c *Cluster) service(key agenda.Key) *Service {
	if c.Services[key] == nil {
		c.Services[key] = &Service{Key: key}
	}
	return c.Services[key]
}

func (c *Cluster) observeLoadBalancer(key agenda.Key, lb *v1beta1.LoadBalancer, news *News) {
	if lb != nil && (lb.Spec.Service.Namespace != key.Namespace || lb.Spec.Service.Name != key.Name) {
		lb = nil
	}
	uid, deletedByUs := c.deleted[key]
	if deletedByUs && lb != nil && lb.UID == uid {
		return
	}
	delete(c.deleted, key)
	switch s := c.Services[key]; {
	case lb != nil:
		if s = c.service(key); s.Stored == nil {
			news.Found = append(news.Found, s)
		}
		c.WroteLoadBalancer(s, lb)
	case s != nil && !deletedByUs:
		s.Stored = nil
		c.agenda.Replan(key)
	}
}

// WroteLoadBalancer takes a copy, unless a newer one is known.
func (c *Cluster) WroteLoadBalancer(s *Service, lb *v1beta1.LoadBalancer) {
	old := s.Stored
	if old != nil && !Newer(lb, &s.StoredMeta) {
		return
	}
	s.Stored, s.StoredMeta = balancer.Read(lb), lb.ObjectMeta
	if s.StoredMeta.ManagedFields = nil; old != nil && old.UID == lb.UID && old.Generation == lb.Generation {
		s.Stored.Plan = old.Plan
	}
	c.agenda.Review(s.Key)
}

// LostLoadBalancer notes that a LoadBalancer is gone. If we deleted it, the watch is yet to say so.
func (c *Cluster) LostLoadBalancer(s *Service, uid types.UID, byUs bool) {
	if s.Stored == nil || s.Stored.UID != uid {
		return
	}
	if s.Stored = nil; byUs {
		c.deleted[s.Key] = uid
	}
}

func (c *Cluster) observeService(key agenda.Key, watched *WatchedService, news *News) {
	latest, other := watched.ours, watched.other
	if latest != nil || c.Services[key] != nil {
		s := c.service(key)
		if latest != nil && s.Object != nil && !Newer(latest, s.Object) {
			return
		}
		if latest != nil && !c.agenda.Starting && (s.Object == nil || !equality.Semantic.DeepEqual(s.Object.Spec.Ports, latest.Spec.Ports)) {
			s.SlicesDueBy = c.agenda.Now.Add(sliceLag)
		}
		s.Object = latest
		c.agenda.Replan(key)
		if latest != nil && s.Stored == nil {
			news.Evidence = news.Evidence || len(latest.Status.LoadBalancer.Ingress) > 0 || len(c.Services) == 1
			if service.CloudFinalizer(latest) != "" && !s.HasFinalizer() {
				other = otherOf(latest)
			}
		}
	}
	if _, known := c.Others[key]; known || len(other.Addresses) > 0 {
		if c.Others[key] = other; len(other.Addresses) == 0 {
			delete(c.Others, key)
		}
		news.Occupied["service "+key.String()] = occupiedBy("in the status of Service "+key.String()+", which another controller serves", other.Addresses)
		news.Evidence = true
	}
}

// WroteService takes the outcome of our own patch, and reports whether that Service is still there.
// The patch applied to the version that was planned, and changed nothing that planning reads.
func (c *Cluster) WroteService(s *Service, written *corev1.Service) bool {
	same := s.Object != nil && s.Object.UID == written.UID
	if same && Newer(written, s.Object) {
		s.Object = trim(written)
	}
	return same
}

// Forget drops a Service of which nothing of ours is left.
func (c *Cluster) Forget(key agenda.Key) { delete(c.Services, key) }

func (c *Cluster) apiServers() (addresses []netip.Addr) {
	if c.APIServer.IsValid() {
		addresses = append(addresses, c.APIServer)
	}
	for _, slice := range c.Endpoints.Of(apiService) {
		for _, endpoint := range slice.Endpoints {
			addresses = append(addresses, endpoint.IP)
		}
	}
	return addresses
}

func occupiedBy(what string, addresses []netip.Addr) map[netip.Addr]string {
	occupied := map[netip.Addr]string{}
	for _, ip := range addresses {
		occupied[ip] = what
	}
	return occupied
}

// Pods lists a Service's endpoints that are wanted, such as by cluster.Endpoint.Usable.
func (c *Cluster) Pods(key agenda.Key, wanted func(cluster.Endpoint) bool) (pods []cluster.Endpoint) {
	for _, slice := range c.Endpoints.Of(key) {
		for _, endpoint := range slice.Endpoints {
			if wanted(endpoint) {
				pods = append(pods, endpoint)
			}
		}
	}
	return pods
}

// NameOf names an endpoint in a message.
func NameOf(endpoint cluster.Endpoint) string { return cmp.Or(endpoint.Pod, endpoint.IP.String()) }

// ByAge looks Services up, and puts first the one that has waited longest.
func (c *Cluster) ByAge(keys []agenda.Key) (services []*Service) {
	for _, key := range keys {
		if s := c.Services[key]; s != nil {
			services = append(services, s)
		}
	}
	slices.SortFunc(services, OlderFirst)
	return services
}

// OlderFirst is the order of ByAge.
func OlderFirst(a, b *Service) int {
	return cmp.Or(a.created().Compare(b.created()), agenda.CompareKeys(a.Key, b.Key))
}

func (s *Service) created() time.Time {
	switch {
	case s.Object != nil:
		return s.Object.CreationTimestamp.Time
	case s.Stored != nil:
		return s.Stored.Service.Created
	}
	return time.Time{}
}

// Asks reports whether the Service exists, is not being deleted, and is of our class.
func (s *Service) Asks(class string) bool {
	return s.Object != nil && s.Object.DeletionTimestamp == nil && service.Ours(s.Object, class)
}

// Shown lists the IPs in the Service's status.
func (s *Service) Shown() []netip.Addr {
	if s.Object == nil {
		return nil
	}
	return service.StatusAddresses(s.Object)
}

// HasFinalizer reports whether the Service has ours.
func (s *Service) HasFinalizer() bool {
	return s.Object != nil && slices.Contains(s.Object.Finalizers, service.Finalizer)
}

// Condition is what the Service's status says now.
func (s *Service) Condition(kind string) service.Check {
	return service.Current(s.Object.Status.Conditions, kind)
}
