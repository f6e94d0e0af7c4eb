package nftables

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
	"github.com/lb-controller/lb-controller/internal/nlsock"
)

const (
	reasonForwardingBlocked = "ForwardingBlocked"
	reasonStrictARPNeeded   = "StrictARPNeeded"
)

// health is what is known of other rules and settings that are in our way.
type health struct {
	rules *ruleset.Kernel
	links *nlsock.Conn

	firewalls []ruleset.Firewall
	// answersARP is true if IPVS makes the node answer for Services' addresses, and we cannot prevent it.
	answersARP bool
}

func openHealth(rules *ruleset.Kernel) (*health, error) {
	links, err := nlsock.Dial(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("opening the routing socket: %w", err)
	}
	return &health{rules: rules, links: links}, nil
}

func (h *health) close() {
	if h != nil {
		h.links.Close()
	}
}

func isClosed(firewall ruleset.Firewall) bool { return firewall.Closed }

// check reads the other tables if they have changed, and all else if that is due.
func (h *health) check(state *dataplane.State, firewalled, due bool) (err error) {
	// No event tells of the rules in such a chain, so it is read again for as long as it is closed.
	if firewalled || due && slices.ContainsFunc(h.firewalls, isClosed) {
		h.firewalls, err = h.rules.Firewalls()
		h.firewalls = slices.DeleteFunc(h.firewalls, func(firewall ruleset.Firewall) bool {
			return !slices.ContainsFunc(state.Cluster.Nodes[state.Cluster.Node], firewall.Sees)
		})
	}
	if !due {
		return err
	}
	h.answersARP = !h.rules.FiltersARP() && !strictARP() && hasIPVS(h.links)
	return err
}

// strictARP reports whether the kernel answers ARP only for the addresses of the link that was asked.
func strictARP() bool {
	mode, err := os.ReadFile("/proc/sys/net/ipv4/conf/all/arp_ignore")
	return err == nil && (mode[0] == '1' || mode[0] == '2')
}

func hasIPVS(links *nlsock.Conn) (found bool) {
	_ = links.Dump(unix.RTM_GETLINK, make([]byte, unix.SizeofIfInfomsg), func(reply []byte) { // The next check tries again.
		found = found || slices.Contains(dataplane.IPVSLinks, unix.ByteSliceToString(nlsock.Attribute(reply[unix.SizeofIfInfomsg:], unix.IFLA_IFNAME)))
	})
	return found
}

// Faults implements dataplane.Backend.
func (b *Backend) Faults() (faults []v1beta1.Fault) {
	if len(b.tables.Services) == 0 {
		return nil
	}
	if i := slices.IndexFunc(b.health.firewalls, isClosed); i >= 0 {
		faults = append(faults, v1beta1.Fault{
			Reason:  reasonForwardingBlocked,
			Message: fmt.Sprintf("The nftables chain %q drops every new forwarded flow. Accept traffic to and from the pods there.", b.health.firewalls[i].Name),
		})
	}
	if b.health.answersARP {
		faults = append(faults, v1beta1.Fault{
			Reason: reasonStrictARPNeeded,
			Message: "IPVS makes this node answer ARP for every Service's address, and its kernel lacks NF_TABLES_ARP, with which the speaker would prevent that. " +
				"Set ipvs.strictARP in kube-proxy's configuration.",
		})
	}
	return faults
}
