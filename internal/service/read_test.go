package service

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// parse makes a LoadBalancer Service. "~" stands for our annotations' prefix.
func parse(t *testing.T, annotations, spec string) *corev1.Service {
	t.Helper()
	text := fmt.Sprintf("{metadata: {annotations: {%s}}, spec: {%s}}", strings.ReplaceAll(annotations, "~", "lb-controller.dev/"), spec)
	service := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer}}
	if err := yaml.UnmarshalStrict([]byte(text), service); err != nil {
		t.Fatal(err)
	}
	return service
}

func describe(listeners []capabilities.Listener) string {
	var words []string
	for _, l := range listeners {
		word := fmt.Sprintf("%s>%d%s", l.Span, l.Target, l.TargetName)
		if l.InSpec {
			word = "spec:" + word
		}
		if l.Auto {
			word = "auto:" + word
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestListeners(t *testing.T) {
	for _, c := range []struct{ name, annotation, ports, want string }{
		{"defaults", "", "{port: 80}", "spec:80/tcp>80"},
		{"named target", "", "{port: 80, targetPort: http}", "spec:80/tcp>0http"},
		{"range beside a port", "16384-32767/udp", "{port: 5060}", "spec:5060/tcp>5060 16384-32767/udp>16384"},
		{"port inside a range", "1-100/tcp", "{port: 80, targetPort: 8080}", "spec:80/tcp>8080 1-100/tcp>1"},
		{"port named twice", "80/tcp+udp", "{port: 80, targetPort: 8080}", "spec:80/tcp>8080 80/udp>80"},
		{"auto replaces a port", "auto->8000/tcp", "{port: 8000, targetPort: 9000}", "auto:spec:8000/tcp>9000"},
		{"auto on another protocol", "auto->8000/udp", "{port: 8000}", "spec:8000/tcp>8000 auto:8000/udp>8000"},
		{"auto block over a port", "auto->7000-7009/tcp", "{port: 7003}", "auto:spec:7003/tcp>7003 auto:7000-7009/tcp>7000"},
		{"auto and the fixed port", "8000/tcp, auto->8000/tcp", "{port: 8000}", "auto:spec:8000/tcp>8000 8000/tcp>8000"},
	} {
		t.Run(c.name, func(t *testing.T) {
			spec, refusal := Read(parse(t, fmt.Sprintf("~ports: %q", c.annotation), "ports: ["+c.ports+"]"), Options{})
			if got := describe(spec.Request.Listeners); refusal != nil || got != c.want {
				t.Errorf("got %q and refusal %v, want %q", got, refusal, c.want)
			}
		})
	}
}

func TestSpecPortLeavesAPodItsOnlyPort(t *testing.T) {
	for annotations, want := range map[string]string{
		`~ports: 10000-10009->10000/udp, ~ports-per-pod: "1"`: "spec:443/tcp>443 10000-10009/udp>10000",
		`~ports: 10000-10009/udp, ~ports-per-pod: "1"`:        "spec:443/tcp>443 10000-10009/udp>10000",
		`~ports: 10000-10009/udp, ~ports-per-pod: "5"`:        "spec:443/tcp>443 spec:10000/udp>10000 10000-10009/udp>10000",
		`~egress: Only`: "",
	} {
		spec, refusal := Read(parse(t, annotations, "ports: [{port: 443}, {port: 10000, protocol: UDP}]"), Options{})
		if got := describe(spec.Request.Listeners); refusal != nil || got != want {
			t.Errorf("%s: got %q and refusal %v, want %q", annotations, got, refusal, want)
		}
	}
}

func TestRefusalsQuoteTheInput(t *testing.T) {
	for _, c := range []struct{ annotations, spec, want string }{
		{"~ports: 10000-20000", "", `"10000-20000"`},
		{"~ports: 80->81/tcp", "ports: [{port: 80}]", `"80->81/tcp" disagrees with spec.ports`},
		{"~forwarding: dsr", "", `"dsr" is not a forwarding mode`},
		{`~ecmp: "yes"`, "", `"yes" is neither`},
		{`~ports-per-pod: "0"`, "", `"0" is not a number of ports`},
		{"~addresses: 192.0.2.1/32", "", `"192.0.2.1/32" is not an IP address`},
		{`~addresses: "${VIP}"`, "", "unsubstituted"},
		{`~addresses: "192.0.2.1, 192.0.2.2"`, "", "two IPv4 addresses"},
		{`kube-vip.io/loadbalancerIPs: 0.0.0.0`, "", "DHCP"},
		{`~addresses: "2001:db8::1"`, "ipFamilies: [IPv4]", "the Service has only IPv4"},
		{"metallb.io/loadBalancerIPs: 192.0.2.1", "loadBalancerIP: 192.0.2.2", "remove one of them"},
		{"service.beta.kubernetes.io/load-balancer-source-ranges: 192.0.2.1", "", `"192.0.2.1" is not a CIDR`},
		{"~ports: 1-9/tcp", "type: ClusterIP, clusterIP: None", "needs a ClusterIP"},
		{"~affinity: ClientIP", "", `"ClientIP" is not an affinity`},
		{"~egress: 192.0.2.1", "", "The address goes in lb-controller.dev/addresses"},
		{"~egress: only, ~ports: 1-9/tcp", "", "opens no port"},
		{`~address-per-pod: "257"`, "", "from 1 to 256"},
		{`~address-per-pod: "2", ~addresses: "192.0.2.1 192.0.2.2 192.0.2.3"`, "", "than the 2 pods"},
		{`~address-per-pod: "true", ~addresses: "192.0.2.1 192.0.2.1"`, "", "listed twice"},
		{"~ports-per-pod: 1/tcp", "", "no range to slice"},
		{"~ports: auto->80/tcp", "type: ClusterIP", `"auto->80/tcp"`},
	} {
		_, refusal := Read(parse(t, c.annotations, c.spec), Options{})
		if refusal == nil || refusal.Reason != ReasonInvalidAnnotation || !strings.Contains(refusal.Message, c.want) {
			t.Errorf("%s %s: got %v, want a refusal with %s", c.annotations, c.spec, refusal, c.want)
		}
	}
}

func TestOtherControllersAnnotations(t *testing.T) {
	for _, c := range []struct{ annotations, spec, want string }{
		{"metallb.universe.tf/address-pool: a, metallb.universe.tf/allow-shared-ip: k", "", "a k []"},
		{"metallb.universe.tf/address-pool: a, metallb.io/address-pool: b", "", "b  []"},
		{`metallb.universe.tf/address-pool: a, metallb.io/address-pool: ""`, "", "  []"},
		{"metallb.io/address-pool: b, ~pool: c", "", "c  []"},
		{"", "loadBalancerIP: 192.0.2.1", "  [192.0.2.1]"},
		{"lbipam.cilium.io/ips: 192.0.2.2", "", "  [192.0.2.2]"},
		{"io.cilium/lb-ipam-ips: 192.0.2.3", "", "  [192.0.2.3]"},
		{"kube-vip.io/loadbalancerIPs: 192.0.2.4", "loadBalancerIP: 192.0.2.4", "  [192.0.2.4]"},
		{`metallb.io/loadBalancerIPs: "192.0.2.5, 2001:DB8::5"`, "ipFamilyPolicy: RequireDualStack", "  [192.0.2.5 2001:db8::5]"},
	} {
		spec, refusal := Read(parse(t, c.annotations, c.spec), Options{})
		if got := fmt.Sprint(spec.Pool, " ", spec.SharingKey, " ", spec.Request.Addresses); refusal != nil || got != c.want {
			t.Errorf("%s: got %q and refusal %v, want %q", c.annotations, got, refusal, c.want)
		}
	}
}

func TestUnknownAnnotationNamesTheNearest(t *testing.T) {
	for typed, want := range map[string]string{
		"port": "ports", "Ports": "ports", "sharingkey": "sharing-key", "address": "addresses",
		"address-pool": "pool", "allow-shared-ip": "sharing-key", "loadBalancerIPs": "addresses",
	} {
		spec, _ := Read(parse(t, "~"+typed+": x", ""), Options{})
		if len(spec.Warnings) != 1 || !strings.HasSuffix(spec.Warnings[0].Message, "lb-controller.dev/"+want+"?") {
			t.Errorf("%s: got %v, want %s suggested", typed, spec.Warnings, want)
		}
	}
}

func TestOurs(t *testing.T) {
	for _, c := range []struct {
		annotations, spec, class string
		want                     bool
	}{
		{"", "", "", true},
		{"", "loadBalancerClass: lb-controller.dev/lb", "", true},
		{"", "loadBalancerClass: example.com/other", "", false},
		{"", "", "example.com/other", false},
		{"", "loadBalancerClass: example.com/other", "example.com/other", true},
		{"", "type: ClusterIP", "", false},
		{`~egress: "true"`, "type: ClusterIP", "", true},
		{`~egress: "false"`, "type: ClusterIP", "", false},
		{`~ports: " "`, "type: ClusterIP", "", false},
		{"~ports: 1-9/tcp", "type: ClusterIP", "example.com/other", true},
	} {
		if got := Ours(parse(t, c.annotations, c.spec), c.class); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
