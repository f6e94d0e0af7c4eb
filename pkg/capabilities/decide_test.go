package capabilities

import (
	"net/netip"
	"strings"
	"testing"
)

const rtp = "16384-32767/udp"

func TestPlans(t *testing.T) {
	sip := ask("5060/tcp+udp", rtp)
	tests := []struct {
		name, profile string
		request       Request
		verdict       Verdict
		parts         string
	}{
		{"a range beside mixed ports", "metal", sip, Accept, "0: 5060/tcp, 5060/udp, 16384-32767/udp"},
		{"the whole address", "metal", ask("80/tcp", "all"), Accept, "0: all"},
		{"auto has no outside port yet", "metal", ask("auto->8000/tcp", ""), Accept, "0: "},
		{"a part for each family", "metal", ask("80/tcp", "", dual), Accept, "0: 80/tcp | v6 0: 80/tcp"},
		{"a pair is one listener", "aws-nlb", ask("", "1000-1049/tcp+udp"), Accept, "0: 1000-1049/tcp, 1000-1049/udp"},
		{"pairs stay together", "aws-nlb", ask("", "1000-1050/tcp+udp", allowSplit), Split, "0: 1000-1049/tcp, 1000-1049/udp | 1: 1050/tcp, 1050/udp"},
		{"a rule for each protocol needs no consent", "gcp-external", ask("53/tcp+udp", ""), Split, "0: 53/tcp | 1: 53/udp"},
		{"a range is a rule", "gcp-external", sip, Split, "0: 16384-32767/udp | 1: 5060/tcp | 2: 5060/udp"},
		{"short ranges share a list", "gcp-external", ask("443/tcp", "80-83/tcp"), Accept, "0: 80-83/tcp, 443/tcp"},
		{"neighbours make a range", "gcp-external", ask("80-86/tcp", ""), Accept, "0: 80-86/tcp"},
		{"exact in two beats widened in one", "gcp-external", ask(scattered(6, "tcp"), ""), Split, "0: 1000/tcp, 1002/tcp, 1004/tcp, 1006/tcp, 1008/tcp | 1: 1010/tcp"},
		{"exact while ten rules will do", "gcp-internal", ask("", "1000-1009/udp"), Split, "0: 1000-1004/udp | 1: 1005-1009/udp"},
		{"widened to one protocol", "gcp-internal", ask("", "1000-1050/udp"), Accept, "0: all/udp*"},
		{"widened to the fewest parts", "gcp-internal", sip, Accept, "0: all*"},
		{"all ports when asked are exact", "gcp-internal", ask("80/tcp", "all/udp"), Split, "0: all/udp | 1: 80/tcp"},
		{"SCTP takes the whole address", "gcp-internal", ask("38412/sctp", ""), Accept, "0: all*"},
		{"300 rules", "azure-public", ask("", "1000-1299/udp"), Accept, "0: 1000-1299/udp"},
		{"HA ports", "azure-internal", sip, Accept, "0: all*"},
		{"HA ports reach 65535", "azure-internal", ask("65535/tcp", ""), Accept, "0: all*"},
		{"an optional family is dropped", "azure-internal", ask("80/tcp", "", dual, func(r *Request) { r.OptionalFamilies = true }), Accept, "0: 80/tcp"},
		{"no quota", "openstack-amphora", sip, Accept, "0: 5060/tcp, 5060/udp, 16384-32767/udp"},
		{"only the range is widened", "oci-nlb", sip, Accept, "0: 5060/tcp, all/udp*"},
		{"one number on two balancers", "ibm-nlb", ask("53/tcp+udp", "", allowSplit), Split, "0: 53/tcp | 1: 53/udp"},
		{"a ClusterIP needs no provider", "hetzner", ask("", rtp, func(r *Request) { r.ClusterIPOnly = true }), Accept, "0: 16384-32767/udp"},
		{"open source ranges restrict nothing", "hetzner", ask("80/tcp", "", sourceRange("0.0.0.0/0")), Accept, "0: 80/tcp"},
		{"another cloud's annotation", "metal", ask("443/tcp", "", annotated(awsCertificate, "arn")), Accept, "0: 443/tcp"},
		{"direct with a spec port inside the range", "metal", ask("20000/udp", rtp, direct), Accept, "0: 16384-32767/udp"},
		{"direct with ports swapped inside the range", "metal", ask("20000->20001/udp, 20001->20000/udp", rtp, direct), Accept, "0: 16384-32767/udp"},
		{"nat tells duplicates apart", "metal", ask("80->8080/tcp, 443->8080/tcp", ""), Accept, "0: 80/tcp, 443/tcp"},
	}
	for _, test := range tests {
		t.Run(test.profile+"/"+test.name, func(t *testing.T) {
			plan := Decide(test.request, profileNamed(t, Builtin(), test.profile))
			if plan.Verdict != test.verdict || plan.Reason != string(test.verdict) || show(plan) != test.parts {
				t.Errorf("got %s %q (%s)\nwant %s %q", plan.Verdict, show(plan), plan.Message, test.verdict, test.parts)
			}
		})
	}
}

const awsCertificate = "service.beta.kubernetes.io/aws-load-balancer-ssl-cert"

func annotated(key, value string) func(*Request) {
	return func(r *Request) { r.Annotations = map[string]string{key: value} }
}

func sourceRange(cidr string) func(*Request) {
	return func(r *Request) { r.SourceRanges = []netip.Prefix{netip.MustParsePrefix(cidr)} }
}

func nodePorts(numbers ...uint16) func(*Request) {
	return func(r *Request) {
		r.Forwarding = Proxy
		for i, number := range numbers {
			r.Listeners[i].NodePort = number
		}
	}
}

func TestRejections(t *testing.T) {
	address := func(r *Request) { r.Addresses = []netip.Addr{netip.MustParseAddr("192.0.2.10")} }
	onNodes := func(r *Request) { r.NodeAddresses = true }
	proxy := func(r *Request) { r.Forwarding = Proxy }
	perPod := func(n int) func(*Request) { return func(r *Request) { r.PortsPerPod = n } }
	egress := func(r *Request) { r.Egress, r.Forwarding = true, Direct }
	addressPerPod := func(r *Request) { r.AddressPerPod = true }
	byClient := func(r *Request) { r.AffinityMode = ByClient }
	tests := []struct {
		profile string
		request Request
		reason  string
		says    string
	}{
		{"aws-nlb", ask("", rtp), ReasonTooManyListeners,
			"16384-32767/udp needs 16384 listeners; aws-nlb allows 50 on each of 50 load balancers. Narrow the range, or use metal, gcp-external, "},
		{"aws-nlb", ask("", "1000-1050/udp"), ReasonSplitNotAllowed, "needs 51 listeners; aws-nlb allows 50 on one load balancer, so it takes 2 load balancers with an address each. Set lb-controller.dev/allow-split"},
		{"aws-nlb", ask("38412/sctp", ""), ReasonProtocolNotSupported, "carries only TCP, UDP. Drop the SCTP ports, or use metal, openstack-amphora or openstack-ovn."},
		{"aws-nlb", ask("80/tcp", "all"), ReasonProtocolNotSupported, "or use metal, gcp-external or oci-nlb."},
		{"aws-nlb", ask("443/tcp", "", annotated(awsCertificate, "arn")), ReasonTLSNotSupported, awsCertificate},
		{"aws-classic", ask("80/tcp", "", func(r *Request) { r.Families = []Family{IPv6} }), ReasonIPFamilyNotSupported, "needs IPv6 alone"},
		{"aws-nlb", ask("80/tcp", "", address), ReasonFeatureNotSupported, "192.0.2.10"},
		{"aws-nlb", ask("80/tcp", "", direct), ReasonFeatureNotSupported, "remaps to node ports"},
		{"aws-nlb", ask("53/tcp+udp", "", nodePorts(30001, 30002)), ReasonMixedProtocolNotSupported, "node ports 30001 and 30002"},
		{"aws-classic", ask("53/tcp+udp", "", allowSplit), ReasonProtocolNotSupported, "53/udp needs UDP"},
		{"gcp-external", ask("38412/sctp", ""), ReasonProtocolNotSupported, "SCTP"},
		{"gcp-external", ask("80/tcp", "", func(r *Request) { r.Internal = true }), ReasonFeatureNotSupported, "always public"},
		{"gcp-external", ask("80/tcp", "auto->7000/udp"), ReasonFeatureNotSupported, `"auto->7000/udp" from. Name the outside port, or use metal.`},
		{"azure-public", ask("", "1000-1300/udp", allowSplit), ReasonTooManyListeners, "needs 301 listeners; azure-public allows 300, and a split does not help"},
		{"azure-public", ask("", "1000-1150/udp", dual), ReasonTooManyListeners, "150 for each IP family (300 for both)"},
		{"azure-public", ask("65535/tcp", ""), ReasonPortReserved, "65535/tcp"},
		{"azure-internal", ask("80/tcp", "", dual), ReasonIPFamilyNotSupported, "both IP families"},
		{"azure-internal", ask("80/tcp", "", dual, func(r *Request) {
			r.OptionalFamilies, r.Addresses = true, []netip.Addr{netip.MustParseAddr("2001:db8::10")}
		}), ReasonIPFamilyNotSupported, "offers IPv4"},
		{"openstack-ovn", ask("", "all/udp"), ReasonTooManyListeners, "65535"},
		{"openstack-ovn", ask("53/udp", "", func(r *Request) { r.Local = true }), ReasonFeatureNotSupported, "Local"},
		{"openstack-ovn", ask("80/tcp", "", onNodes), ReasonFeatureNotSupported, "nodes' own addresses"},
		{"digitalocean", ask("", "50000-50100/udp"), ReasonPortReserved, "cannot listen on 50053-50055/udp"},
		{"digitalocean", ask("80/tcp", "", func(r *Request) { r.Affinity = true }), ReasonAffinityNotSupported, "ClientIP"},
		{"hetzner", ask("80/tcp", "", sourceRange("192.0.2.0/24")), ReasonSourceRangesNotSupported, "open to all"},
		{"oci-nlb", ask("", "1000-1050/udp"), ReasonSplitNotAllowed, "allow-split"},
		{"oci-lb", ask("1000-1016/tcp", "", allowSplit, address), ReasonSplitNotAllowed, "Drop the requested address"},
		{"ibm-nlb", ask("1000-1010/tcp", ""), ReasonSplitNotAllowed, "need 11 listeners; ibm-nlb allows 10"},
		{"ibm-nlb", ask("53/tcp+udp", ""), ReasonMixedProtocolNotSupported, "allow-split"},
		{"ibm-nlb", ask("53/tcp+udp", "", allowSplit, nodePorts(30001, 30001)), ReasonMixedProtocolNotSupported, "share the node port 30001"},

		{"metal", ask("80/tcp", "", func(r *Request) { r.Listeners[0].Protocol = "" }), ReasonInvalidAnnotation, "not a run of ports"},
		{"metal", ask("", "80-90/tcp", func(r *Request) { r.Listeners[0].First = 91 }), ReasonInvalidAnnotation, `"91-90/tcp" is not`},
		{"metal", ask("", ""), ReasonInvalidAnnotation, "no ports"},
		{"metal", ask("", rtp, func(r *Request) { r.ECMP = true }), ReasonInvalidAnnotation, "ecmp needs direct"},
		{"metal", ask("", "1000-1009/udp", perPod(11)), ReasonInvalidAnnotation, `is 11, but "1000-1009/udp" has only 10 ports`},
		{"metal", ask("80/tcp", "5060/udp", perPod(1)), ReasonInvalidAnnotation, "no range to slice"},
		{"metal", ask("80/tcp", "all", perPod(10)), ReasonInvalidAnnotation, `cannot slice "all"`},
		{"metal", ask("", "all", func(r *Request) { r.HostNetwork = "pod pbx-0" }), ReasonInvalidAnnotation, "pod pbx-0 uses hostNetwork"},
		{"metal", ask("", "all", func(r *Request) { r.Shared = true }), ReasonInvalidAnnotation, "cannot be shared"},
		{"metal", ask("", "all", onNodes), ReasonInvalidAnnotation, "ssh"},
		{"metal", ask("80/tcp", "", direct, onNodes), ReasonInvalidAnnotation, "direct cannot serve on node addresses"},
		{"metal", ask("80/tcp", "", proxy, onNodes), ReasonInvalidAnnotation, "proxy cannot serve on node addresses"},
		{"metal", ask("", rtp, proxy), ReasonInvalidAnnotation, "knows only spec.ports"},
		{"metal", ask("", "auto->80/tcp", func(r *Request) { r.ClusterIPOnly = true }), ReasonInvalidAnnotation, "ClusterIP"},
		{"metal", ask("80/tcp", "", egress, onNodes), ReasonFeatureNotSupported, "egress cannot use node addresses"},
		{"metal", ask("80/tcp", "", egress, proxy), ReasonInvalidAnnotation, "egress needs direct"},
		{"metal", ask("80/tcp", "", egress, func(r *Request) { r.ClusterIPOnly = true }), ReasonInvalidAnnotation, "type LoadBalancer"},
		{"metal", ask("80/tcp", "", egress, func(r *Request) { r.HostNetwork = "pod mail" }), ReasonInvalidAnnotation, "pod mail"},
		{"metal", ask("", "all", egress), ReasonInvalidAnnotation, "listens on all those from 1024 up"},
		{"metal", ask("", "1024-30000/tcp, 30001-65535/udp", egress), ReasonInvalidAnnotation, "listens on all those from 1024 up"},
		{"aws-nlb", ask("25/tcp", "", egress), ReasonFeatureNotSupported, "remaps to node ports, so no node can send from its address"},
		{"gcp-external", ask("", "", egress), ReasonFeatureNotSupported, "would not arrive. Use the cloud's NAT gateway, or use metal."},
		{"gcp-external", ask("7777/udp", "", addressPerPod), ReasonFeatureNotSupported, "no pool to give each pod an address"},
		{"metal", ask("7777/udp", "", addressPerPod, onNodes), ReasonInvalidAnnotation, "stay with their nodes"},
		{"metal", ask("7777/udp", "", addressPerPod, proxy), ReasonInvalidAnnotation, "every address to all pods"},
		{"metal", ask("7777/udp", "", addressPerPod, func(r *Request) { r.Shared = true }), ReasonInvalidAnnotation, "sharing key"},
		{"metal", ask("", "auto->7777/udp", addressPerPod), ReasonInvalidAnnotation, "Name the outside port"},
		{"metal", ask("", rtp, addressPerPod, perPod(10)), ReasonInvalidAnnotation, "nothing to slice"},
		{"metal", ask("80/tcp", "", proxy, byClient), ReasonInvalidAnnotation, "sessionAffinity alone"},
		{"digitalocean", ask("80/tcp", "", byClient), ReasonAffinityNotSupported, "affinity: client"},
	}
	for _, test := range tests {
		t.Run(test.profile+"/"+test.reason, func(t *testing.T) {
			plan := Decide(test.request, profileNamed(t, Builtin(), test.profile))
			if plan.Verdict != Reject || plan.Reason != test.reason || len(plan.Parts) > 0 || !strings.Contains(plan.Message, test.says) {
				t.Errorf("got %s %s %q %s\nwant %s with %q", plan.Verdict, plan.Reason, plan.Message, show(plan), test.reason, test.says)
			}
		})
	}
}

func TestTwoPortsWithOneTarget(t *testing.T) {
	named := func(r *Request) {
		for i := range r.Listeners {
			r.Listeners[i].Target, r.Listeners[i].TargetName = 0, "web"
		}
	}
	matrix, err := Builtin().Load([]byte("strict: {basedOn: metal, duplicateTargetPorts: false}"))
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		request Request
		says    string
	}{
		{ask("80->9376/tcp, 81->9376/tcp", "", direct), "80/tcp and 81/tcp both lead to targetPort 9376"},
		{ask("80-81/tcp", "", direct, named), "80/tcp and 81/tcp both lead to targetPort web"},
		{ask("53->20000/udp", rtp, direct), "20000/udp and 53/udp both lead to targetPort 20000"},
		{ask("80->8080/tcp", "all", direct), "targetPort 8080"},
		{ask("", "5000-5999->1000-1999/tcp, 1999-2100/tcp", direct), "5999/tcp and 1999/tcp"},
		{ask("8000/tcp", "auto->7999-8001/tcp", direct), "auto->8000/tcp and 8000/tcp"},
	} {
		if plan := Decide(test.request, profileNamed(t, matrix, "metal")); plan.Verdict != Accept {
			t.Errorf("on metal: %s", plan.Message)
		}
		if plan := Decide(test.request, profileNamed(t, matrix, "strict")); plan.Reason != ReasonDuplicateTargetPort || !strings.Contains(plan.Message, test.says) {
			t.Errorf("got %s %q, want %q", plan.Reason, plan.Message, test.says)
		}
	}
}

func TestDefaultDirectIsRejectedNowhereThatNATIsAccepted(t *testing.T) {
	for _, profile := range Builtin().Profiles() {
		for _, request := range []Request{ask("53/tcp+udp", ""), ask("80->8080/tcp, 81->8080/tcp", "1000-1002/udp"), ask("", rtp, dual), ask("", "all")} {
			request.Forwarding = NAT
			before := Decide(request, profile)
			request.Forwarding, request.ForwardingDefaulted = Direct, true
			after, mode := Decide(request, profile), profile.Resolve(request).Forwarding
			if after.Reason != before.Reason || after.Verdict != Reject && after.Passthrough != (mode == Direct) {
				t.Errorf("%s: %s became %s in %s: %s", profile.Name(), before.Reason, after.Reason, mode, after.Message)
			}
		}
	}
}

func TestEditsLeaveListenersInTheirParts(t *testing.T) {
	tests := []struct {
		name, profile string
		before, after Request
		parts         string
	}{
		{"a lower port joins the last part", "aws-nlb",
			ask("", "1000-1059/udp", allowSplit), ask("80/tcp", "1000-1059/udp", allowSplit), "0: 1000-1049/udp | 1: 80/tcp, 1050-1059/udp"},
		{"UDP joins its TCP listener in a full part", "aws-nlb",
			ask("", "1000-1059/tcp", allowSplit), ask("1000/udp", "1000-1059/tcp", allowSplit), "0: 1000-1049/tcp, 1000/udp | 1: 1050-1059/tcp"},
		{"shrinking keeps both addresses", "aws-nlb",
			ask("", "1000-1059/udp", allowSplit), ask("", "1045-1055/udp", allowSplit), "0: 1045-1049/udp | 1: 1050-1055/udp"},
		{"without consent the larger part survives", "aws-nlb",
			ask("", "1000-1059/udp", allowSplit), ask("", "1049-1059/udp"), "1: 1049-1059/udp"},
		{"a new family follows the old", "aws-nlb",
			ask("", "1000-1059/tcp", allowSplit), ask("", "1045-1055/tcp", allowSplit, dual),
			"0: 1045-1049/tcp | 1: 1050-1055/tcp | v6 0: 1045-1049/tcp | v6 1: 1050-1055/tcp"},
		{"a range grows in its rule", "gcp-external",
			ask("80/tcp", "1000-2000/udp"), ask("80/tcp", "500-3000/udp"), "0: 500-3000/udp | 1: 80/tcp"},
		{"a cut range keeps its wider half", "gcp-external",
			ask("", "1000-2000/udp"), ask("", "1000-1100/udp, 1200-2000/udp"), "0: 1200-2000/udp | 1: 1000-1100/udp"},
		{"only the range's rule is widened", "gcp-internal",
			ask("5060/tcp+udp", ""), ask("5060/tcp+udp", rtp), "0: 5060/tcp | 1: all/udp*"},
		{"exact again as soon as it can be", "gcp-internal",
			ask("5060/tcp+udp", rtp), ask("5060/tcp+udp", ""), "0: 5060/tcp | 1: 5060/udp"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			profile := profileNamed(t, Builtin(), test.profile)
			test.after.Previous = Decide(test.before, profile).Parts
			if plan := Decide(test.after, profile); show(plan) != test.parts {
				t.Errorf("got  %q (%s)\nwant %q", show(plan), plan.Message, test.parts)
			}
		})
	}
}

func TestRivalPortsTakeTheFewestParts(t *testing.T) {
	plan := Decide(ask(scattered(15, "tcp+udp"), "", allowSplit), profileNamed(t, Builtin(), "ibm-nlb"))
	if len(plan.Parts) != 3 {
		t.Errorf("30 listeners took %d parts of 10: %s", len(plan.Parts), show(plan))
	}
}

func TestVerdictsNameTheUnverifiedFactsTheyRestOn(t *testing.T) {
	tests := []struct {
		profile    string
		request    Request
		unverified string
	}{
		{"digitalocean", ask("80/tcp, 443/tcp", ""), ""},
		{"digitalocean", ask("", rtp), "(maxListeners: no limit)"},
		{"huawei-elb", ask("53/tcp, 54/udp", ""), ""},
		{"huawei-elb", ask("53/tcp+udp", ""), "(samePort: twoListeners)"},
		{"gcp-external", ask("53/tcp+udp", ""), ""},
		{"gcp-external", ask("", "1000-2000/udp, 3000-4000/udp"), "(maxRanges: no limit)"},
		{"aws-nlb", ask("53/udp", "", dual), "(udpOnIPv6: yes)"},
		{"aws-nlb", ask("", rtp, dual), ""},
		{"alibaba-clb", ask("4789/udp", ""), "(reservedPorts: 250/udp, 4789-4790/udp)"},
		{"ibm-nlb", ask("80/tcp", ""), ""},
		{"ibm-nlb", ask("80/tcp", "", dual), "(families: IPv4)"},
	}
	for _, test := range tests {
		message := Decide(test.request, profileNamed(t, Builtin(), test.profile)).Message
		if strings.Contains(message, "unverified") != (test.unverified != "") || !strings.Contains(message, test.unverified) {
			t.Errorf("%s says %q, want the unverified facts %q", test.profile, message, test.unverified)
		}
	}
}

func TestZeroProfileCarriesNothing(t *testing.T) {
	if plan := Decide(ask("80/tcp", ""), Profile{}); plan.Verdict != Reject {
		t.Errorf("got %+v", plan)
	}
}

func BenchmarkDecideOnEveryProfile(b *testing.B) {
	request, profiles := ask("5060/tcp+udp", rtp), Builtin().Profiles()
	for b.Loop() {
		for _, profile := range profiles {
			Decide(request, profile)
		}
	}
}
