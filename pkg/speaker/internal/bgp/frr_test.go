package bgp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

type frr struct{}

func (frr) name() string       { return "frr" }
func (frr) programs() []string { return []string{"zebra", "bgpd", "bfdd"} }

// hideFRRFiles keeps FRR's crash logs, whose place is fixed, off the machine.
var hideFRRFiles = sync.OnceValue(func() error { return unix.Mount("tmpfs", "/var/tmp", "tmpfs", 0, "") })

func (f frr) start(r *router) {
	must(r.t, hideFRRFiles())
	spawn := func(daemon, config string, args ...string) {
		r.spawn(daemon+".vty", daemon, append(args, "-f", r.write(daemon+".conf", config), "-P", "0", "--log", "stdout",
			"-i", r.file(daemon+".pid"), "-z", r.file("zserv.api"), "--vty_socket", r.dir)...)
	}
	bgpd, bfdd := f.configure(r.clients)
	_ = os.Remove(r.file("zserv.api"))
	spawn("zebra", "")
	if bfdd != "" {
		spawn("bfdd", "bfd\n"+bfdd, "--bfdctl", r.file("bfdd.sock"))
	}
	spawn("bgpd", bgpd)
}

func (frr) configure(clients []client) (bgpd, bfdd string) {
	var general, ipv4, ipv6 string
	for _, c := range clients {
		neighbor := " neighbor " + c.link.name
		if c.address.IsValid() {
			neighbor = " neighbor " + c.address.String()
			general += fmt.Sprintf("%s remote-as %d\n", neighbor, c.asn)
		} else {
			general += fmt.Sprintf("%s interface remote-as %d\n", neighbor, c.asn)
		}
		general += neighbor + " passive\n"
		if c.localAS != 0 {
			general += fmt.Sprintf("%s local-as %d no-prepend replace-as\n", neighbor, c.localAS)
		}
		if c.noHoldTime {
			general += neighbor + " timers 0 0\n"
		}
		if c.password != "" {
			general += neighbor + " password " + c.password + "\n"
		}
		if c.multiHop.IsValid() {
			general += fmt.Sprintf("%s ebgp-multihop\n%s update-source %v\n", neighbor, neighbor, c.multiHop)
		}
		if c.bfd.Multiplier != 0 {
			general += neighbor + " bfd\n" + neighbor + " bfd profile " + c.link.name + "\n"
			bfdd += fmt.Sprintf(" profile %s\n  receive-interval %d\n  transmit-interval %d\n  detect-multiplier %d\n exit\n",
				c.link.name, c.bfd.Receive.Milliseconds(), c.bfd.Transmit.Milliseconds(), c.bfd.Multiplier)
		}
		filter := "nothing"
		if c.offers {
			filter = "offers"
			ipv4 += fmt.Sprintf(" network 0.0.0.0/0\n network %v\n", offered)
		}
		activate := fmt.Sprintf("%s activate\n%s route-map %s out\n", neighbor, neighbor, filter)
		if c.ipv4 {
			ipv4 += activate
		}
		if c.ipv6 {
			ipv6 += activate
		}
	}
	return fmt.Sprintf(`route-map nothing deny 1
route-map offers permit 1
 set local-preference 500
router bgp %d
 bgp router-id 192.0.2.1
 no bgp ebgp-requires-policy
 no bgp default ipv4-unicast
 no bgp network import-check
%s address-family ipv4 unicast
%s exit-address-family
 address-family ipv6 unicast
%s exit-address-family
`, routerASN, general, ipv4, ipv6), bfdd
}

// show asks a daemon directly, since vtysh takes long to start.
func (frr) show(r *router, daemon, command string) ([]byte, error) {
	const trailer = 4
	answer, err := r.ask(daemon+".vty", func(b []byte) bool {
		return len(b) >= trailer && bytes.HasPrefix(b[len(b)-trailer:], []byte{0, 0, 0})
	}, "enable\x00", command+"\x00")
	if err != nil {
		return nil, err
	}
	return answer[:len(answer)-trailer], nil
}

func (f frr) paths(r *router, prefix netip.Prefix) ([]seen, error) {
	family := "ipv4"
	if prefix.Addr().Is6() {
		family = "ipv6"
	}
	answer, err := f.show(r, "bgpd", fmt.Sprintf("show bgp %s unicast %v json", family, prefix))
	if err != nil {
		return nil, err
	}
	type text struct{ String string }
	var table struct {
		Paths []struct {
			ASPath, Community, LargeCommunity text
			LocPrf, Metric                    uint32
			Sourced                           bool
			NextHops                          []struct{ IP string }
		}
	}
	if err := json.Unmarshal(answer, &table); err != nil {
		return nil, fmt.Errorf("%w: %s", err, answer)
	}
	var paths []seen
	for _, p := range table.Paths {
		if p.Sourced {
			continue
		}
		paths = append(paths, seen{
			NextHop: p.NextHops[0].IP, ASPath: strings.TrimPrefix(p.ASPath.String, "Local"), LocalPref: p.LocPrf, MED: p.Metric,
			Communities: p.Community.String, Large: p.LargeCommunity.String,
		})
	}
	return paths, nil
}

func (f frr) bfdUp(r *router, node netip.Addr) (bool, error) {
	answer, err := f.show(r, "bfdd", "show bfd peers json")
	if err != nil {
		return false, err
	}
	var peers []struct{ Peer, Status string }
	err = json.Unmarshal(answer, &peers)
	for _, p := range peers {
		if p.Peer == node.String() {
			return p.Status == "up", nil
		}
	}
	return false, err
}

func (f frr) sent(r *router, c client) (int, error) {
	answer, err := f.show(r, "bgpd", "show bgp ipv4 unicast summary json")
	if err != nil {
		return 0, err
	}
	var summary struct {
		Peers map[string]struct{ PfxSnt int }
	}
	err = json.Unmarshal(answer, &summary)
	return summary.Peers[c.address.String()].PfxSnt, err
}
