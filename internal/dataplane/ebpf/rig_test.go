package ebpf

import (
	"fmt"
	"maps"
	"net"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/owners"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

type (
	family = dataplanetest.Family
	host   = dataplanetest.Host
)

var (
	vip  = dataplanetest.VIP
	must = dataplanetest.Must
)

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	dataplanetest.Equal(t, what, got, want)
}

func direct(listeners, pods string) *dataplanetest.Service {
	return dataplanetest.NewService("s", v1beta1.ForwardingDirect, listeners, pods)
}

// rig adds to the suite's what only this back end has. Its tests use both families at once, to load the programs less often.
type rig struct {
	*dataplanetest.Rig
	t *testing.T
}

func newRig(t *testing.T) rig { return rig{driver.NewRig(t), t} }

func (r rig) backend(i int) *Backend { return r.Agents[i].Backend.(*Backend) }

func (r rig) kernel(i int) *kernel {
	b := r.backend(i)
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.loader.kernel
}

// eventually plays the speakers' loops until check passes.
func (r rig) eventually(check func() error) {
	r.t.Helper()
	testenv.Eventually(r.t, 2*dataplanetest.Patience, func() error {
		for _, a := range r.Agents {
			must(r.t, a.ApplyRules())
		}
		return check()
	})
}

func (r rig) awaitFaults(i int, want string) {
	r.t.Helper()
	r.eventually(func() error {
		if got := r.Agents[i].FaultList(); got != want {
			return fmt.Errorf("node%d has the faults %v, want %q", i+1, r.Agents[i].Faults(), want)
		}
		return nil
	})
}

// sweepLater sweeps as if time had passed.
func (r rig) sweepLater(i int, later time.Duration) *sweep {
	s := &sweep{Backend: r.backend(i), k: r.kernel(i), ledger: owners.NewLedger(0, nil), now: programs.Now() + uint64(later)}
	must(r.t, s.run())
	return s
}

func (r rig) notices(i int) map[owners.Claim]bool {
	b, k, notices := r.backend(i), r.kernel(i), map[owners.Claim]bool{}
	must(r.t, scan(b, k, "flow_notices", func(key *programs.FlowKey, pod *[16]byte) {
		notices[owners.Claim{Key: flowName(*key), Pod: *pod}] = true
	}))
	must(r.t, scan(b, k, "client_notices", func(key *programs.ClientKey, pod *[16]byte) {
		notices[owners.Claim{Key: clientName(*key), Pod: *pod}] = true
	}))
	return notices
}

// awaitNotices waits until each node has been told what the others have to claim.
func (r rig) awaitNotices() {
	r.t.Helper()
	r.eventually(func() error {
		for from := range r.Nodes {
			claims := r.sweepLater(from, 0).claims
			for to := range r.Nodes {
				notices := r.notices(to)
				for claim := range claims {
					if to != from && !notices[claim] {
						return fmt.Errorf("node%d lacks a claim of node%d", to+1, from+1)
					}
				}
			}
		}
		return nil
	})
}

// nft adds a table until the test ends.
func (r rig) nft(h *host, table, body string, args ...any) {
	r.t.Helper()
	h.RunInput(r.t, "table "+table+" {\n"+fmt.Sprintf(body, args...)+"\n}", "nft", "-f", "-")
	r.t.Cleanup(func() { h.RunInput(r.t, "delete table "+table, "nft", "-f", "-") })
}

// passInvalid stops the nodes from dropping what conntrack does not understand.
func (r rig) passInvalid() {
	for _, node := range r.Nodes {
		node.Run(r.t, "nft", "flush chain inet cni through")
		r.t.Cleanup(func() { node.Run(r.t, "nft", "add rule inet cni through ct state invalid drop") })
	}
}

// counted adds up the counters of a table, in packets and in bytes.
func (r rig) counted(h *host, table string) (packets, bytes int) {
	listing := h.RunInput(r.t, "list table "+table, "nft", "-f", "-")
	for _, match := range regexp.MustCompile(`packets (\d+) bytes (\d+)`).FindAllStringSubmatch(listing, -1) {
		p, _ := strconv.Atoi(match[1])
		b, _ := strconv.Atoi(match[2])
		packets, bytes = packets+p, bytes+b
	}
	return packets, bytes
}

func (r rig) mac(h *host, link string) (mac string) {
	must(r.t, h.Do(func() error {
		i, err := net.InterfaceByName(link)
		if err == nil {
			mac = i.HardwareAddr.String()
		}
		return err
	}))
	return mac
}

// calls are open connections, with the first answer on each.
type calls map[net.Conn]dataplanetest.Answer

// call connects the clients first to last, by TCP and UDP in both families.
func (r rig) call(c calls, first, last int, port uint16) calls {
	r.t.Helper()
	for n := first; n <= last; n++ {
		for f := range family(2) {
			for _, protocol := range []string{"tcp", "udp"} {
				conn := r.Client(f, n).Connect(r.t, protocol, vip.At(f, port))
				c[conn] = dataplanetest.AskOn(r.t, conn)
				equal(r.t, "the client that "+c[conn].Pod+" sees", c[conn].Source.String(), conn.LocalAddr().String())
			}
		}
	}
	return c
}

// connect is call, and keeps only the TCP connections.
func (r rig) connect(first, last int, port uint16) calls {
	r.t.Helper()
	c := r.call(calls{}, first, last, port)
	maps.DeleteFunc(c, func(conn net.Conn, _ dataplanetest.Answer) bool { return conn.LocalAddr().Network() != "tcp" })
	return c
}

func (c calls) last(t *testing.T, through string) {
	t.Helper()
	for conn, first := range c {
		if got, err := dataplanetest.Exchange(conn, 1, dataplanetest.Patience); err != nil || got != first {
			t.Fatalf("after %s, %s from %v gave %v, %v; want %v", through, conn.LocalAddr().Network(), conn.LocalAddr(), got, err, first)
		}
	}
}
