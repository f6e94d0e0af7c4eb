package bgp

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

const (
	routerASN = 64500
	nodeASN   = 64501
	patience  = 30 * time.Second
)

// brand is what differs between routing daemons.
type brand interface {
	name() string
	programs() []string
	start(r *router)
	// paths reads the router's own BGP table.
	paths(r *router, prefix netip.Prefix) ([]seen, error)
	// sent counts the IPv4 routes that the router has sent to a node.
	sent(r *router, c client) (int, error)
	bfdUp(r *router, node netip.Addr) (bool, error)
}

// seen is a path in a router's table.
type seen struct {
	NextHop     string
	ASPath      string
	LocalPref   uint32
	MED         uint32
	Communities string
	Large       string
}

// client is the router's side of one session.
type client struct {
	link link
	// address is the node's. It is not set for an unnumbered session.
	address      netip.Addr
	asn, localAS uint32
	ipv4, ipv6   bool
	password     string
	// multiHop is the router's own address, on a session that crosses another router.
	multiHop   netip.Addr
	noHoldTime bool
	// restarts is true when the router must keep routes over a BFD AdminDown.
	restarts bool
	bfd      config.BFD
	// offers has the router send a default route and the offered prefix, with a high local preference.
	offers bool
}

var offered = netip.MustParsePrefix("203.0.113.250/32")

// router is a real routing daemon in a namespace of its own.
type router struct {
	*testenv.Namespace
	t       testing.TB
	brand   brand
	dir     string
	clients []client
	daemons []*exec.Cmd
}

func newRouter(t testing.TB, b brand) *router {
	r := &router{Namespace: testenv.NewNamespace(t, b.name()), t: t, brand: b}
	r.dir = filepath.Join("/run", r.Name)
	// FRR drops root.
	must(t, os.Mkdir(r.dir, 0o777))
	must(t, os.Chmod(r.dir, 0o777))
	r.Sysctl(t, "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1")
	t.Cleanup(func() {
		r.kill()
		if t.Failed() {
			log, _ := os.ReadFile(r.file("log"))
			t.Logf("the router's log ends:\n%s", log[max(0, len(log)-4000):])
		}
	})
	return r
}

func (r *router) start(clients ...client) {
	r.clients = clients
	r.brand.start(r)
}

func (r *router) file(name string) string { return filepath.Join(r.dir, name) }

func (r *router) write(name, text string) string {
	must(r.t, os.WriteFile(r.file(name), []byte(text), 0o644))
	return r.file(name)
}

// spawn starts a daemon, and waits until it listens on its control socket.
func (r *router) spawn(socket, program string, args ...string) {
	log, err := os.OpenFile(r.file("log"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o666)
	must(r.t, err)
	defer log.Close()
	cmd := r.Command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	must(r.t, cmd.Start())
	r.daemons = append(r.daemons, cmd)
	testenv.Eventually(r.t, patience, func() error {
		conn, err := net.Dial("unix", r.file(socket))
		if err == nil {
			conn.Close()
		}
		return err
	})
}

func (r *router) kill() {
	for _, cmd := range r.daemons {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	r.daemons = nil
}

// cut loses every packet to and from the router, while its links stay up.
func (r *router) cut() {
	r.RunInput(r.t, `table inet cut {
		chain in { type filter hook input priority 0; meta l4proto != ipv6-icmp drop; }
		chain out { type filter hook output priority 0; meta l4proto != ipv6-icmp drop; }
	}`, "nft", "-f", "-")
}

func (r *router) mend() { r.Run(r.t, "nft", "delete", "table", "inet", "cut") }

// ask sends requests on a control socket, and returns the answer to the last.
func (r *router) ask(socket string, complete func([]byte) bool, requests ...string) ([]byte, error) {
	conn, err := net.Dial("unix", r.file(socket))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	var answer bytes.Buffer
	for _, request := range requests {
		answer.Reset()
		if _, err := conn.Write([]byte(request)); err != nil {
			return nil, err
		}
		for chunk := make([]byte, 1<<14); !complete(answer.Bytes()); {
			n, err := conn.Read(chunk)
			if err != nil {
				return nil, fmt.Errorf("%q: %w", request, err)
			}
			answer.Write(chunk[:n])
		}
	}
	return answer.Bytes(), nil
}

// has checks the router's BGP table.
func (r *router) has(prefix netip.Prefix, want ...seen) func() error {
	return func() error {
		got, err := r.brand.paths(r, prefix)
		if err != nil {
			return err
		}
		if fmt.Sprintf("%+v", got) != fmt.Sprintf("%+v", want) {
			return fmt.Errorf("for %v the router has %+v, want %+v", prefix, got, want)
		}
		return nil
	}
}

// installed lists the BGP routes in the router's kernel, with the links that each leads to.
func (r *router) installed() (map[netip.Prefix][]int, error) {
	table := map[netip.Prefix][]int{}
	err := r.Do(func() error {
		routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
		for _, route := range routes {
			if route.Protocol != unix.RTPROT_BGP && route.Protocol != unix.RTPROT_BIRD || route.Type != unix.RTN_UNICAST {
				continue
			}
			prefix := netip.MustParsePrefix(route.Dst.String())
			for _, hop := range append(route.MultiPath, &netlink.NexthopInfo{LinkIndex: route.LinkIndex}) {
				if hop.LinkIndex != 0 {
					table[prefix] = append(table[prefix], hop.LinkIndex)
				}
			}
		}
		return err
	})
	return table, err
}

// forwards checks on how many links the router's kernel sends a prefix.
func (r *router) forwards(prefix netip.Prefix, links int) func() error {
	return func() error {
		table, err := r.installed()
		if err == nil && len(table[prefix]) != links {
			err = fmt.Errorf("the router forwards %v on %d links, want %d", prefix, len(table[prefix]), links)
		}
		return err
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// together runs subtests at once, however few cores there are: they mostly wait for timers.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}
