package plan

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/manifest"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// A Service that has an address in its status is in use. These warnings say what would change for it.

// servedByUs reports whether the status is lb-controller's own, so that nothing migrates.
func servedByUs(s *corev1.Service) bool {
	return service.Current(s.Status.Conditions, v1beta1.ConditionAnnounced).Reason != ""
}

func presentAddresses(s *corev1.Service) []string {
	var addresses []string
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		addresses = append(addresses, slices.DeleteFunc([]string{ingress.IP, ingress.Hostname}, func(text string) bool { return text == "" })...)
	}
	return addresses
}

func (p *planner) foretell(o manifest.Object, s *corev1.Service, spec service.Spec, profile capabilities.Profile, plan capabilities.Plan) {
	has := presentAddresses(s)
	if len(has) == 0 || servedByUs(s) {
		return
	}
	warn := func(format string, args ...any) {
		p.warn(o, o.Position, "On "+profile.Name()+" "+fmt.Sprintf(format, args...))
	}
	if plan.Verdict == capabilities.Reject {
		warn("it is rejected (%s), so lb-controller would not serve %s, which it has now. Mend that before you migrate.", plan.Reason, strings.Join(has, ", "))
		return
	}
	if mode := profile.Resolve(spec.Request).Forwarding; mode != capabilities.Proxy {
		cure := " To leave it to the proxy, set " + v1beta1.AnnotationForwarding + ": proxy."
		if spec.ForwardingChosen || spec.Request.Ranged || spec.Request.Egress || spec.Request.AddressPerPod || spec.Request.NodeAddresses {
			cure = ""
		}
		warn("its forwarding changes from the cluster's proxy to %s, by the speakers.%s", mode, cure)
	}
	request := profile.Resolve(spec.Request)
	if profile.Name() == p.rehearsal.provider.Profile(false) {
		return // The rehearsal finds out which addresses stay.
	}
	for _, address := range has {
		if profile.Driver() == "aws" && nlbHostname.MatchString(address) {
			warn("%s", foretellNLB(address, profile.Exposure(request)))
		} else if why := cloudLoses(address, request, profile, plan); why != "" {
			warn("it cannot keep %s: %s", address, why)
		}
	}
}

// A Network Load Balancer has "elb" before the region, and a Classic one after it. cloud-provider-aws names its own after the Service's UID.
var (
	nlbHostname           = regexp.MustCompile(`\.elb\.[-a-z0-9]+\.amazonaws\.com(\.cn)?$`)
	cloudProviderHostname = regexp.MustCompile(`^a[0-9a-f]{31}-`)
)

// foretellNLB gives the terms on which the driver takes a balancer over. Only AWS knows whether they are met.
func foretellNLB(hostname string, exposure capabilities.Exposure) string {
	if cloudProviderHostname.MatchString(hostname) {
		return "it cannot keep " + hostname + ", unless cloud-provider-aws was set to give that load balancer a security group: AWS lets none be added. " +
			"Point DNS at the new name when it is Ready, and delete the old load balancer, which follows no edit."
	}
	scheme, otherwise := "internet-facing", "it gets a new name."
	if exposure.Kind == capabilities.Internal {
		scheme, otherwise = "internal", "it gets a new name, and a public one is closed."
	}
	return fmt.Sprintf("it keeps %s if that load balancer is %s, has a security group, and has just the Elastic IPs that the Service names. Otherwise %s", hostname, scheme, otherwise)
}

// cloudLoses says why a cloud cannot give a Service an address that it has, or nothing if it can.
func cloudLoses(address string, request capabilities.Request, profile capabilities.Profile, plan capabilities.Plan) string {
	ip, err := netip.ParseAddr(address)
	switch {
	case err != nil && len(request.Options.StaticAddresses) > 0:
		return "a new load balancer has a new name. It gets the addresses that its annotation names once the old one has let go of them."
	case err != nil:
		return "a new load balancer has a new name. Point DNS at that one when it is Ready, and delete the old one, which follows no edit."
	case !slices.Contains(plan.Families, service.FamilyOf(ip)):
		return fmt.Sprintf("it would not be served on %s.", service.FamilyOf(ip))
	case slices.Contains(request.Addresses, ip):
		return ""
	case slices.ContainsFunc(request.Addresses, func(asked netip.Addr) bool { return asked.Is4() == ip.Is4() }):
		return "it asks for another address."
	case !profile.KeepsAddresses():
		return "the provider picks the address itself."
	case ip.Is4() && !ip.IsPrivate() && !sharedAddressSpace.Contains(ip) && profile.Exposure(request).Kind == capabilities.Internal:
		return "that address looks public, and the Service would be internal."
	}
	return ""
}

// sharedAddressSpace is RFC 6598's, which clouds allow in private networks.
var sharedAddressSpace = netip.MustParsePrefix("100.64.0.0/10")

// warnOfSharedAddresses finds addresses that several Services have on a cloud, where each gets one of its own.
func (p *planner) warnOfSharedAddresses() {
	if !slices.ContainsFunc(p.Profiles, func(profile capabilities.Profile) bool { return profile.Name() != p.rehearsal.provider.Profile(false) }) {
		return
	}
	first := map[string]string{}
	for _, s := range p.services {
		for _, address := range s.addresses {
			if other, taken := first[address]; !taken {
				first[address] = describe(s.object)
			} else if other != describe(s.object) {
				p.warn(s.object, s.object.Position, fmt.Sprintf("On a cloud it cannot keep %s, which %s has too: each Service gets an address of its own there.", address, other))
			}
		}
	}
}
