package dataplanetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience is how long an answer may take, and Silence how long we wait for one that must not come.
const (
	Patience = 10 * time.Second
	Silence  = 100 * time.Millisecond
)

// Answer is what a server says of a request.
type Answer struct {
	Pod    string
	Port   uint16
	Source netip.AddrPort
}

// Serve answers on TCP and UDP ports until the test ends, or stop is called. An answer is as long as its request.
func (h *Host) Serve(t testing.TB, ports ...uint16) (stop func()) {
	t.Helper()
	var open []io.Closer
	var running sync.WaitGroup
	stop = func() {
		for _, socket := range open {
			socket.Close()
		}
		running.Wait()
	}
	t.Cleanup(stop)
	for _, port := range ports {
		say := func(from net.Addr, size int) []byte {
			return fmt.Appendf(nil, "%-*s", size, fmt.Sprint(h.Name, " ", port, " ", from))
		}
		udp, err := h.ListenPacket("udp", fmt.Sprint(":", port))
		Must(t, err)
		tcp, err := h.Listen("tcp", fmt.Sprint(":", port))
		Must(t, err)
		open = append(open, udp, tcp)
		running.Go(func() {
			for buffer := make([]byte, 8192); ; {
				size, from, err := udp.ReadFrom(buffer)
				if err != nil {
					return
				}
				_, _ = udp.WriteTo(say(from, size), from)
			}
		})
		running.Go(func() {
			for {
				conn, err := tcp.Accept()
				if err != nil {
					return
				}
				go func() {
					defer conn.Close()
					for buffer := make([]byte, 8192); ; {
						size, err := conn.Read(buffer)
						if err != nil {
							return
						}
						_, _ = conn.Write(say(conn.RemoteAddr(), size))
					}
				}()
			}
		})
	}
	return stop
}

// Client is a source address and port. Port 0 is any.
type Client struct {
	*Host
	Source netip.AddrPort
}

// From is the host as a client.
func (h *Host) From(f Family, port uint16) Client { return Client{h, h.Addrs.At(f, port)} }

func (c Client) dial(protocol string, to netip.AddrPort, wait time.Duration) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: wait, LocalAddr: net.UDPAddrFromAddrPort(c.Source)}
	if protocol == "tcp" {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(c.Source)
	}
	err = c.Do(func() error {
		conn, err = dialer.DialContext(context.Background(), protocol, to.String())
		return err
	})
	if tcp, ok := conn.(*net.TCPConn); ok {
		err = tcp.SetLinger(0) // The next test may want the port.
	}
	return conn, err
}

// Connect opens a connection that lasts until the test ends.
func (c Client) Connect(t testing.TB, protocol string, to netip.AddrPort) net.Conn {
	t.Helper()
	conn, err := c.dial(protocol, to, Patience)
	Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// Exchange sends a request of some size, and waits for its answer.
func Exchange(conn net.Conn, size int, wait time.Duration) (a Answer, err error) {
	buffer := make([]byte, 8192)
	_ = conn.SetDeadline(time.Now().Add(wait))
	if _, err := conn.Write(buffer[:size]); err != nil {
		return a, err
	}
	got, err := io.ReadAtLeast(conn, buffer, size)
	if err != nil {
		return a, err
	}
	var source string
	if _, err := fmt.Sscan(string(buffer[:got]), &a.Pod, &a.Port, &source); err != nil {
		return a, err
	}
	a.Source, err = netip.ParseAddrPort(source)
	return a, err
}

// AskOn makes one more request on a connection.
func AskOn(t testing.TB, conn net.Conn) Answer {
	t.Helper()
	a, err := Exchange(conn, 1, Patience)
	if err != nil {
		t.Fatalf("from %v to %v: %v", conn.LocalAddr(), conn.RemoteAddr(), err)
	}
	return a
}

// Try makes one request. The socket is connected, so an answer from another address or port does not count.
func (c Client) Try(protocol string, to netip.AddrPort, wait time.Duration) (Answer, error) {
	conn, err := c.dial(protocol, to, wait)
	if err != nil {
		return Answer{}, err
	}
	defer conn.Close()
	return Exchange(conn, 1, wait)
}

// Ask makes one request, which must be answered.
func (c Client) Ask(t testing.TB, protocol string, to netip.AddrPort) Answer {
	t.Helper()
	a, err := c.Try(protocol, to, Patience)
	if err != nil {
		t.Fatalf("%s from %v to %v: %v", protocol, c.Source, to, err)
	}
	return a
}

// Reaches checks where a request ends up.
func (c Client) Reaches(t testing.TB, protocol string, to netip.AddrPort, pod string, port uint16) Answer {
	t.Helper()
	a := c.Ask(t, protocol, to)
	if a.Pod != pod || a.Port != port {
		t.Errorf("%s from %v to %v reached %s:%d, want %s:%d", protocol, c.Source, to, a.Pod, a.Port, pod, port)
	}
	return a
}

// IsRefused checks for a reset or a port unreachable.
func (c Client) IsRefused(t testing.TB, protocol string, to netip.AddrPort) {
	t.Helper()
	if a, err := c.Try(protocol, to, Patience); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("%s from %v to %v gave %v, %v; want a refusal", protocol, c.Source, to, a, err)
	}
}

// IsDropped checks that nothing comes back.
func (c Client) IsDropped(t testing.TB, protocol string, to netip.AddrPort) {
	t.Helper()
	if a, err := c.Try(protocol, to, Silence); !os.IsTimeout(err) {
		t.Errorf("%s from %v to %v gave %v, %v; want silence", protocol, c.Source, to, a, err)
	}
}

// Flows gives the conntrack entries that mention an address.
func (h *Host) Flows(t testing.TB, addr netip.Addr) (lines []string) {
	t.Helper()
	for line := range strings.Lines(h.Run(t, "conntrack", "-L", "-f", map[bool]string{true: "ipv4", false: "ipv6"}[addr.Is4()])) {
		if strings.Contains(line, "="+addr.String()+" ") {
			lines = append(lines, line)
		}
	}
	return lines
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal checks a value.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}
