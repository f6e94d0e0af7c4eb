package balancer

import (
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

// fill draws every field by reflection, so that one which is added to the spec and not to Plan fails the test.
func fill(t *rapid.T, v reflect.Value, field string) {
	text := func(choices ...string) { v.SetString(rapid.SampledFrom(choices).Draw(t, field)) }
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[metav1.Time]():
		v.Set(reflect.ValueOf(metav1.NewTime(time.Unix(rapid.Int64Range(0, 1<<32).Draw(t, field), 0))))
	case field == "NodePool":
		if rapid.Bool().Draw(t, field) {
			v.Set(reflect.ValueOf(&v1beta1.NodePool{Name: "nodes"}))
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			fill(t, v.Field(i), v.Type().Field(i).Name)
		}
	case kind == reflect.Slice:
		n := rapid.IntRange(0, 3).Draw(t, field)
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			fill(t, v.Index(i), field)
		}
	case kind == reflect.Pointer:
		if rapid.Bool().Draw(t, field) {
			v.Set(reflect.New(v.Type().Elem()))
			fill(t, v.Elem(), field)
		}
	case kind == reflect.Map:
		v.Set(reflect.ValueOf(rapid.MapOfN(rapid.StringN(0, 2, 8), rapid.StringN(0, 2, 8), 0, 2).Draw(t, field)))
	case kind == reflect.Bool:
		v.SetBool(rapid.Bool().Draw(t, field))
	case v.CanInt():
		v.SetInt(rapid.Int64Range(0, 1<<20).Draw(t, field))
	case v.CanUint():
		v.SetUint(rapid.Uint64Range(0, 65535).Draw(t, field))
	case field == "IP", field == "Gateway":
		text("", "192.0.2.1", "2001:db8::1")
	case field == "ClusterIPs", field == "RequestedAddresses":
		text("192.0.2.1", "2001:db8::1")
	case field == "SourceRanges", field == "HealthCheckSources":
		text("192.0.2.0/24", "2001:db8::/32")
	default:
		text("", "a", "b", "TCP")
	}
}

func TestSpecSurvivesARoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var spec v1beta1.LoadBalancerSpec
		fill(t, reflect.ValueOf(&spec).Elem(), "")
		picked := map[v1beta1.PortRange]uint16{}
		for i, l := range spec.Listeners {
			// Outside ports are picked once, for one number.
			if _, known := picked[l.PortRange]; !known {
				picked[l.PortRange] = l.AutoFor
			}
			spec.Listeners[i].AutoFor = picked[l.PortRange]
			// A size is stored only where it differs from the plan's.
			if l.PortsPerPod == uint16(spec.PortsPerPod) {
				spec.Listeners[i].PortsPerPod = 0
			}
		}
		if diff := cmp.Diff(spec, FromSpec(&spec).Spec(), cmpopts.EquateEmpty(), cmpopts.IgnoreTypes(v1beta1.Summary{})); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestSummary(t *testing.T) {
	udp := func(port, end uint16) v1beta1.Listener {
		return v1beta1.Listener{PortRange: v1beta1.PortRange{Protocol: "UDP", Port: port, EndPort: end}}
	}
	for want, spec := range map[v1beta1.Summary]v1beta1.LoadBalancerSpec{
		{Addresses: "192.0.2.1,lb.example.com", Ports: "53/udp,100-299/udp"}: {
			Addresses: []v1beta1.Address{{IP: "192.0.2.1"}, {Hostname: "lb.example.com"}}, Listeners: []v1beta1.Listener{udp(100, 199), udp(53, 53), udp(200, 299)},
		},
		{Addresses: "nodes of edge"}: {NodePool: &v1beta1.NodePool{Name: "edge"}},
		{Addresses: "10.96.0.9"}:     {Delivery: v1beta1.DeliveryNone, ClusterIPs: []string{"10.96.0.9"}},
	} {
		if got := FromSpec(&spec).Spec().Summary; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestUnreadableSourceRangeAdmitsNobody(t *testing.T) {
	ranges := FromSpec(&v1beta1.LoadBalancerSpec{SourceRanges: []string{"10.0.0.0/88"}}).SourceRanges
	if len(ranges) != 1 || ranges[0].Contains(netip.MustParseAddr("10.0.0.1")) {
		t.Errorf("got %v", ranges)
	}
}
