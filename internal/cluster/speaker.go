package cluster

import (
	"net"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/printable"
)

// ReasonNodeFailed is the fault of a node whose rules are not in place.
const ReasonNodeFailed = "NodeFailed"

// HasFailed reports whether a Speaker says that its whole node cannot serve.
func HasFailed(report *v1beta1.SpeakerStatus) bool {
	return slices.ContainsFunc(report.Faults, func(f v1beta1.Fault) bool { return f.Reason == ReasonNodeFailed && f.LoadBalancer == "" })
}

// Speaker is what speakers need of a node's report. It is never changed once made.
type Speaker struct {
	// Gossip is zero for a node with no address.
	Gossip                      netip.AddrPort
	IgnoresExcludeLabel, Failed bool
	Links                       []Link
	LostGateways                []Gateway
	Sessions                    []v1beta1.Session
	Answers                     v1beta1.AnswerReport
	// NoPrograms is true for a node that serves direct as nat.
	NoPrograms bool
}

// SlimSpeaker reduces a Speaker, for a kube.Feed.
func SlimSpeaker(speaker *v1beta1.Speaker) (*Speaker, bool) {
	report := &speaker.Status
	gossip, _ := netip.ParseAddrPort(report.GossipAddress)
	return &Speaker{
		gossip, report.IgnoresExcludeLabel, HasFailed(report), LinksOf(report.Interfaces), lostGateways(report.Interfaces),
		report.Sessions, report.Answers, report.DirectUnavailable != "",
	}, true
}

// Status gives a report with the Speaker's address, label setting, links and gateways.
func (s *Speaker) Status() v1beta1.SpeakerStatus {
	status := v1beta1.SpeakerStatus{IgnoresExcludeLabel: s.IgnoresExcludeLabel}
	if s.Gossip.IsValid() {
		status.GossipAddress = s.Gossip.String()
	}
	for _, link := range s.Links {
		reported := v1beta1.Interface{Name: link.Name, HardwareAddress: link.MAC.String(), Subnets: printable.Strings(link.Subnets)}
		for _, gateway := range s.LostGateways {
			if gateway.Link == link.Name {
				reported.LostGateways = append(reported.LostGateways, gateway.IP.String())
			}
		}
		status.Interfaces = append(status.Interfaces, reported)
	}
	return status
}

// Equal reports whether elections make the same of another, which may be nil.
func (s *Speaker) Equal(other *Speaker) bool {
	return other != nil && s.Gossip == other.Gossip && s.Failed == other.Failed &&
		s.IgnoresExcludeLabel == other.IgnoresExcludeLabel && slices.EqualFunc(s.Links, other.Links, Link.Equal) && slices.Equal(s.LostGateways, other.LostGateways)
}

// MAC is an Ethernet address.
type MAC [6]byte

// String gives the usual form, with colons.
func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// Link is an interface on which a node can answer ARP and NDP.
type Link struct {
	Name    string
	MAC     MAC
	Subnets []netip.Prefix
}

// LinksOf reads the interfaces in a Speaker's report.
func LinksOf(reported []v1beta1.Interface) (links []Link) {
	for _, r := range reported {
		link := Link{Name: r.Name}
		mac, _ := net.ParseMAC(r.HardwareAddress) // It is optional.
		copy(link.MAC[:], mac)
		for _, text := range r.Subnets {
			if subnet, err := netip.ParsePrefix(text); err == nil {
				link.Subnets = append(link.Subnets, subnet)
			}
		}
		links = append(links, link)
	}
	return links
}

// Equal reports whether two links are alike.
func (l Link) Equal(other Link) bool {
	return l.Name == other.Name && l.MAC == other.MAC && slices.Equal(l.Subnets, other.Subnets)
}

// SubnetOf is the narrowest of the link's subnets that has ip, or the zero Prefix.
func (l Link) SubnetOf(ip netip.Addr) (narrowest netip.Prefix) {
	for _, subnet := range l.Subnets {
		if subnet.Contains(ip) && subnet.Bits() > narrowest.Bits() {
			narrowest = subnet
		}
	}
	return narrowest
}

// SharedSubnets counts the subnets that both links are on.
func (l Link) SharedSubnets(other Link) (count int) {
	for _, subnet := range l.Subnets {
		if slices.Contains(other.Subnets, subnet) {
			count++
		}
	}
	return count
}
