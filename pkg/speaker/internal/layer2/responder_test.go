package layer2

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mdlayher/packet"
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/speaker/decide"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

const patience = 20 * time.Second

func TestMain(m *testing.M) { testenv.Main(m) }

// bench is a Responder in the test's own namespace, with a cable to a client for each link.
type bench struct {
	*Responder
	t *testing.T
}

func newBench(t *testing.T, adjust func(*Responder)) bench {
	testenv.Require(t, "arping", "ndisc6")
	r := New(Options{Log: slog.New(slog.DiscardHandler), Wake: make(chan struct{}, 1)})
	if adjust != nil {
		adjust(r)
	}
	go r.Run(t.Context())
	t.Cleanup(r.Close)
	return bench{r, t}
}

// cable adds a link, and returns the client at its other end.
func (b bench) cable(name string, subnet string) (*testenv.Namespace, MAC) {
	client := testenv.NewNamespace(b.t, "client")
	client.IP(b.t, "link add eth0 up type veth peer name "+name+" netns 1",
		"addr add "+client4.String()+"/24 dev eth0", "addr add "+client6.String()+"/64 dev eth0")
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err == nil && subnet != "" {
		address, _ := netlink.ParseAddr(subnet)
		err = netlink.AddrAdd(link, address)
	}
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(func() { _ = netlink.LinkDel(link) })
	return client, MAC(link.Attrs().HardwareAddr)
}

func (b bench) eventually(check func() error) {
	b.t.Helper()
	testenv.Eventually(b.t, patience, func() error {
		b.Refresh()
		b.Flush()
		return check()
	})
}

func (b bench) awaitLinks(want ...string) {
	b.t.Helper()
	b.eventually(func() error {
		var got []string
		for _, link := range b.Links() {
			got = append(got, link.Name)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the links are %v, want %v", got, want)
		}
		return nil
	})
}

// resolves checks the answer that a stock tool gets. The zero MAC stands for none.
func resolves(client *testenv.Namespace, ip netip.Addr, want MAC) func() error {
	return func() error {
		cmd := client.Command("arping", "-f", "-c", "1", "-w", "1", "-I", "eth0", ip.String())
		if ip.Is6() {
			cmd = client.Command("ndisc6", "-1", "-r", "1", "-w", "500", "-s", client6.String(), ip.String(), "eth0")
		}
		out, err := cmd.CombinedOutput()
		if want == (MAC{}) && err != nil || err == nil && strings.Contains(strings.ToLower(string(out)), want.String()) {
			return nil
		}
		return fmt.Errorf("want %s at %s, got: %s", ip, want, out)
	}
}

func (b bench) awaitCount(counter prometheus.Counter, atLeast float64) {
	b.t.Helper()
	b.eventually(func() error {
		var metric dto.Metric
		if err := counter.Write(&metric); err != nil || metric.GetCounter().GetValue() < atLeast {
			return fmt.Errorf("%v is %v, want at least %v", counter.Desc(), metric.GetCounter().GetValue(), atLeast)
		}
		return nil
	})
}

func inject(t *testing.T, client *testenv.Namespace, protocol int, payload []byte) {
	err := client.Do(func() error {
		eth0, err := net.InterfaceByName("eth0")
		if err != nil {
			return err
		}
		conn, err := packet.Listen(eth0, packet.Datagram, protocol, nil)
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.WriteTo(payload, &packet.Addr{HardwareAddr: broadcast[:]})
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnswersOnlyWhatIsClaimedAndWhere(t *testing.T) {
	b := newBench(t, nil)
	one, oneMAC := b.cable("lan1", "192.0.2.2/24")
	two, twoMAC := b.cable("lan2", "198.51.100.2/24")
	b.awaitLinks("lan1", "lan2")
	for _, ip := range []netip.Addr{vip4, vip6} {
		b.Set(ip, Claim{})
		b.eventually(resolves(one, ip, oneMAC))
		if ip.Is4() {
			b.eventually(resolves(two, ip, MAC{})) // Only lan1 has its subnet.
		} else {
			b.eventually(resolves(two, ip, twoMAC))
		}
		b.Set(ip, Claim{Interfaces: []string{"lan2"}})
		b.eventually(resolves(two, ip, twoMAC))
		b.eventually(resolves(one, ip, MAC{}))

		b.Set(ip, Claim{For: []Link{{Name: "eth7", MAC: frameMAC, Subnets: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}}})
		b.eventually(resolves(one, ip, frameMAC))
		if b.Answers(ip) {
			t.Errorf("standing in for %s counts as holding it", ip)
		}
		b.Remove(ip)
		b.eventually(resolves(one, ip, MAC{}))
	}
}

func TestPodInterfacesAreLeftAloneUnlessNamed(t *testing.T) {
	b := newBench(t, nil)
	b.cable("cali123", "10.0.0.1/24")
	b.cable("eni456", "10.0.1.1/32")
	b.cable("veth0", "192.0.2.2/24")
	b.cable("lan1", "198.51.100.2/24")
	b.awaitLinks("lan1")
	b.Include([]string{"eni456"}, []netip.Addr{netip.MustParseAddr("192.0.2.2")})
	b.awaitLinks("eni456", "lan1", "veth0")
}

func TestAnInterfaceThatCannotBindFailsAlone(t *testing.T) {
	b := newBench(t, func(r *Responder) {
		r.open = func(d device) (*port, error) {
			if d.Name == "lan1" {
				d.index = 1 << 20
			}
			return openPort(d)
		}
	})
	b.cable("lan1", "192.0.2.2/24")
	client, mac := b.cable("lan2", "198.51.100.2/24")
	b.awaitLinks("lan2")
	b.Set(vip6, Claim{})
	b.eventually(resolves(client, vip6, mac))
	if failures := b.Failures(); len(failures) != 1 || !errors.Is(failures[0], unix.ENODEV) || !strings.Contains(failures[0].Error(), "lan1") {
		t.Errorf("the failures are %v, want one that names lan1", failures)
	}
}

func TestALinkThatComesBackIsAnnouncedOn(t *testing.T) {
	b := newBench(t, nil)
	client, mac := b.cable("lan1", "192.0.2.2/24")
	client.Sysctl(t, "net.ipv4.conf.eth0.arp_accept=1")
	b.awaitLinks("lan1")
	client.IP(t, "link set eth0 down")
	b.awaitLinks()
	b.Set(vip4, Claim{})
	if b.Answers(vip4) {
		t.Error("with no link, it claims to answer")
	}
	b.fresh = nil // Only the link's return may cause the announcement.
	client.IP(t, "link set eth0 up")
	b.eventually(func() error {
		if entry := client.Run(t, "ip", "neigh", "show", vip4.String()); !strings.Contains(entry, mac.String()) {
			return fmt.Errorf("the client has %q", entry)
		}
		return nil
	})
}

func TestAnIdleAddressIsAnnouncedAgainAndAgain(t *testing.T) {
	b := newBench(t, func(r *Responder) { r.slowRepeat = 10 * time.Millisecond })
	b.cable("lan1", "192.0.2.2/24")
	b.awaitLinks("lan1")
	b.Set(vip4, Claim{})
	b.awaitCount(b.metrics.announcements.WithLabelValues("arp"), 2*float64(len(burstGaps)))
}

func TestThousandsOfIPv6AddressesJoinTheirGroups(t *testing.T) {
	const count = 3000
	b := newBench(t, nil)
	b.cable("lan1", "192.0.2.2/24")
	b.awaitLinks("lan1")
	joined := func() int {
		link, err := net.InterfaceByName("lan1")
		if err != nil {
			t.Fatal(err)
		}
		groups, _ := link.MulticastAddrs()
		return len(groups)
	}
	for ip, i := vip6, 0; i < count; ip, i = ip.Next(), i+1 {
		b.Set(ip, Claim{})
	}
	if b.Flush(); joined() < count || len(b.Failures()) > 0 {
		t.Errorf("%d groups joined; failures: %v", joined(), b.Failures())
	}
	for ip, i := vip6, 0; i < count; ip, i = ip.Next(), i+1 {
		b.Remove(ip)
	}
	if b.Flush(); joined() > 10 {
		t.Errorf("%d groups are left", joined())
	}
}

func TestMalformedPacketsAndRivalsAreCounted(t *testing.T) {
	b := newBench(t, nil)
	client, mac := b.cable("lan1", "192.0.2.2/24")
	b.awaitLinks("lan1")
	b.Set(vip4, Claim{})
	b.Set(vip6, Claim{})
	inject(t, client, unix.ETH_P_ARP, arpRequest()[:20])
	inject(t, client, unix.ETH_P_IPV6, with(fullSolicitation(), 7, 1))
	b.awaitCount(b.metrics.dropped.WithLabelValues("arp", dropMalformed), 1)
	b.awaitCount(b.metrics.dropped.WithLabelValues("ndp", dropMalformed), 1)
	inject(t, client, unix.ETH_P_ARP, announcement(vip4, clientMAC, false).payload)
	inject(t, client, unix.ETH_P_IPV6, announcement(vip6, clientMAC, false).payload)
	b.awaitCount(b.metrics.conflicts, 2)
	b.eventually(resolves(client, vip4, mac))
	b.eventually(resolves(client, vip6, mac))
}

func TestARivalIsContradictedOnceASecondAndAlwaysLast(t *testing.T) {
	r, p, start := New(Options{}), &port{}, time.Now()
	r.ports = []*port{p}
	r.Set(vip4, Claim{})
	claim := func(after time.Duration) bool {
		return r.isDisputed(p, heard{claimed: vip4, mac: clientMAC}, start.Add(after))
	}
	if !claim(0) || claim(time.Millisecond) {
		t.Error("the first claim, and only the first, must be contradicted at once")
	}
	if due, more := r.dueBursts(start.Add(defenceGap)); !slices.Equal(due, []netip.Addr{vip4}) || more {
		t.Errorf("a second later %v are due, and more: %t; want the address, once", due, more)
	}
	if len(r.Rivals()) > 0 {
		t.Error("a hand-over is reported as a rival")
	}
	if claim(rivalGrace + time.Second); !slices.Equal(r.Rivals(), []decide.Rival{{IP: vip4, MAC: clientMAC}}) {
		t.Errorf("the rivals are %v", r.Rivals())
	}
}
