package bfd

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/ipv4"

	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const patience = 20 * time.Second

// Both ends are on the private namespace's loopback interface.
var (
	near, far = netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("127.0.0.3")
	calm      = config.BFD{Receive: 50 * time.Millisecond, Transmit: 50 * time.Millisecond, Multiplier: 200}
)

func open(t *testing.T, s *Server, path Path, settings config.BFD) *Client {
	t.Helper()
	c, err := s.Open(path, settings, kube.NewWake())
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func awaitState(t *testing.T, c *Client, want State) {
	t.Helper()
	testenv.Eventually(t, patience, func() error {
		if got := c.Status(); got.State != want {
			return fmt.Errorf("the session is %+v, want %v", got, want)
		}
		return nil
	})
}

func TestTheLastClientEndsTheSession(t *testing.T) {
	testenv.Require(t)
	ours, theirs := New(prometheus.NewRegistry()), New(prometheus.NewRegistry())
	path := Path{Local: near, Remote: far}
	first, second := open(t, ours, path, calm), open(t, ours, path, calm)
	router := open(t, theirs, Path{Local: far, Remote: near}, calm)
	defer router.Close()
	awaitState(t, router, Up)

	first.Close()
	awaitState(t, second, Up)
	second.Close()
	awaitState(t, router, Down)
	if status := router.Status(); status.Failures != 0 {
		t.Errorf("the router took the shutdown for a failure: %+v", status)
	}
	// The port is free again.
	open(t, New(prometheus.NewRegistry()), path, calm).Close()
}

func TestAnotherDaemonHoldsThePort(t *testing.T) {
	testenv.Require(t)
	other, err := net.ListenUDP("udp", &net.UDPAddr{Port: singleHopPort})
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	_, err = New(prometheus.NewRegistry()).Open(Path{Local: near, Remote: far}, calm, kube.NewWake())
	if err == nil || !strings.Contains(err.Error(), "other BFD daemon") {
		t.Errorf("Open() = %v", err)
	}
}

func TestBadPacketsAreCountedAndDropped(t *testing.T) {
	testenv.Require(t)
	hello := packet{state: Down, multiplier: 200, mine: 7, transmit: time.Second, receive: time.Second}
	stranger := hello
	stranger.yours = 99
	for _, multiHop := range []bool{false, true} {
		registry := prometheus.NewRegistry()
		path, settings := Path{Local: near, Remote: far, MultiHop: multiHop}, calm
		lowest := maxTTL
		if multiHop {
			lowest, settings.MinimumTTL = 250, 250
		}
		c := open(t, New(registry), path, settings)
		send := func(from netip.Addr, ttl int, data []byte) {
			conn, err := newSender(from, "")
			if err == nil {
				defer conn.Close()
				err = ipv4.NewConn(conn).SetTTL(ttl)
			}
			if err == nil {
				_, err = conn.WriteToUDPAddrPort(data, path.listenAddress().AddrPort)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		send(far, maxTTL, nil)
		send(far, maxTTL, []byte("not BFD, though it is long enough"))
		send(far, maxTTL, stranger.bytes())
		send(far.Next(), maxTTL, hello.bytes())
		send(far, lowest-1, hello.bytes())
		testenv.Eventually(t, patience, func() error {
			families, err := registry.Gather()
			got := map[string]float64{}
			for _, m := range families[0].Metric {
				got[m.Label[0].GetValue()] = m.Counter.GetValue()
			}
			if got["malformed"] != 2 || got["no_session"] != 2 || got["ttl"] != 1 {
				return fmt.Errorf("dropped %v", got)
			}
			return err
		})
		if status := c.Status(); status.State != Down || status.Received != 0 {
			t.Errorf("a bad packet reached the session: %+v", status)
		}
		send(far, lowest, hello.bytes())
		awaitState(t, c, Init)
		c.Close()
	}
}
