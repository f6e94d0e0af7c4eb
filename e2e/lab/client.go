package lab

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

// Protocol is TCP or UDP.
type Protocol string

// The protocols that probes speak.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

const (
	// probeTimeout is how long silence must last to count as no answer.
	probeTimeout = 500 * time.Millisecond
	// answerTimeout is how late an answer that must come may be.
	answerTimeout = 5 * time.Second
)

// Client sends probes from a host.
type Client struct {
	*testenv.Namespace
	// V4 and V6 are the source addresses.
	V4, V6 netip.Addr

	lab        *Lab
	subnets    Subnets
	sourcePort uint16
	padding    int
}

func (l *Lab) client(ns *testenv.Namespace, subnets Subnets, host int) Client {
	v4, v6 := subnets.host(host)
	return Client{Namespace: ns, V4: v4, V6: v6, lab: l, subnets: subnets}
}

// From is the LAN or Outside client with another of its source addresses, from 0 to Sources-1.
func (c Client) From(i int) Client {
	c.V4, c.V6 = c.subnets.host(firstClientHost + i%Sources)
	return c
}

// FromPort is the client with a fixed source port.
func (c Client) FromPort(port uint16) Client {
	c.sourcePort = port
	return c
}

// Padded is the client with probes, and so answers, that are longer by some bytes.
func (c Client) Padded(bytes int) Client {
	c.padding = bytes
	return c
}

// addresses lacks IPv6 for a pod of a real CNI.
func (c Client) addresses() []netip.Addr {
	if !c.V6.IsValid() {
		return []netip.Addr{c.V4}
	}
	return []netip.Addr{c.V4, c.V6}
}

// AddrFor is the client's address in the family of another.
func (c Client) AddrFor(other netip.Addr) netip.Addr {
	if other.Is4() {
		return c.V4
	}
	return c.V6
}

// Answer is what a pod says of a probe.
type Answer struct {
	// Pod is the pod's name.
	Pod string
	// Port is the port on which the probe arrived.
	Port uint16
	// Source is where the pod saw it come from.
	Source netip.AddrPort
}

// Probe sends one probe on a new flow, and waits half a second. Any goroutine may call it.
func (c Client) Probe(protocol Protocol, address netip.Addr, port uint16) (Answer, error) {
	return c.probe(protocol, netip.AddrPortFrom(address, port), probeTimeout)
}

// Answers sends one probe, which must be answered.
func (c Client) Answers(protocol Protocol, address netip.Addr, port uint16) Answer {
	c.lab.t.Helper()
	answer, err := c.probe(protocol, netip.AddrPortFrom(address, port), answerTimeout)
	c.lab.must(err)
	return answer
}

// WaitAnswer probes until one probe is answered.
func (c Client) WaitAnswer(protocol Protocol, address netip.Addr, port uint16) (answer Answer) {
	c.lab.t.Helper()
	c.lab.Eventually(func() (err error) {
		answer, err = c.Probe(protocol, address, port)
		return err
	})
	return answer
}

// NoAnswer sends one probe to each port, and none may be answered.
func (c Client) NoAnswer(protocol Protocol, address netip.Addr, ports ...uint16) {
	c.lab.t.Helper()
	c.lab.must(c.unanswered(protocol, address, ports))
}

// WaitNoAnswer probes until no port answers.
func (c Client) WaitNoAnswer(protocol Protocol, address netip.Addr, ports ...uint16) {
	c.lab.t.Helper()
	c.lab.Eventually(func() error { return c.unanswered(protocol, address, ports) })
}

func (c Client) unanswered(protocol Protocol, address netip.Addr, ports []uint16) error {
	faults := make([]error, len(ports))
	var probes sync.WaitGroup
	for i, port := range ports {
		probes.Go(func() {
			answer, err := c.Probe(protocol, address, port)
			if err == nil {
				faults[i] = fmt.Errorf("%s %s answers %s: %+v", protocol, netip.AddrPortFrom(address, port), c.Name, answer)
			} else if errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EADDRNOTAVAIL) {
				faults[i] = err // The probe was never sent.
			}
		})
	}
	probes.Wait()
	return errors.Join(faults...)
}

// Refused reports whether a probe's error was a TCP reset or an ICMP "port unreachable".
func Refused(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }

func (c Client) probe(protocol Protocol, to netip.AddrPort, timeout time.Duration) (Answer, error) {
	flow, err := c.dial(protocol, to, timeout)
	if err != nil {
		return Answer{}, err
	}
	defer flow.Close()
	return flow.ask(timeout)
}

// Flow is a TCP connection or a connected UDP socket, so it takes answers only from the address
// and port that it sends to.
type Flow struct {
	net.Conn
	lines   *bufio.Reader
	padding string
	sent    int
}

// Dial opens a flow that lasts until the scenario ends.
func (c Client) Dial(protocol Protocol, address netip.Addr, port uint16) *Flow {
	c.lab.t.Helper()
	flow, err := c.dial(protocol, netip.AddrPortFrom(address, port), answerTimeout)
	c.lab.must(err)
	c.lab.t.Cleanup(func() { flow.Close() })
	return flow
}

func (c Client) dial(protocol Protocol, to netip.AddrPort, timeout time.Duration) (*Flow, error) {
	local := netip.AddrPortFrom(c.AddrFor(to.Addr()), c.sourcePort)
	dialer := net.Dialer{Timeout: timeout, LocalAddr: net.UDPAddrFromAddrPort(local)}
	if protocol == TCP {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(local)
	}
	var conn net.Conn
	err := c.Do(func() (err error) {
		conn, err = dialer.Dial(string(protocol), to.String())
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("from %s: %w", c.Name, err)
	}
	return &Flow{Conn: conn, lines: bufio.NewReaderSize(conn, c.padding+512), padding: strings.Repeat("x", c.padding)}, nil
}

// Ask sends one probe on the flow and waits five seconds for its answer.
func (f *Flow) Ask() (Answer, error) { return f.ask(answerTimeout) }

// AskUntil is Ask for a path that may be losing packets: it sends again while nothing comes back.
func (f *Flow) AskUntil(deadline time.Time) (Answer, error) {
	for {
		answer, err := f.ask(probeTimeout)
		if !os.IsTimeout(err) || time.Now().After(deadline) {
			return answer, err
		}
	}
}

func (f *Flow) ask(timeout time.Duration) (Answer, error) {
	if err := f.SetDeadline(time.Now().Add(timeout)); err != nil {
		return Answer{}, err
	}
	if err := f.send(); err != nil {
		return Answer{}, err
	}
	for {
		answer, number, err := f.receive()
		if err != nil || number == f.sent {
			return answer, err
		}
	}
}

func (f *Flow) send() error {
	f.sent++
	_, err := fmt.Fprintf(f, "%s%d %s\n", probeWord, f.sent, f.padding)
	return err
}

// receive returns the next answer, and the number of its probe.
func (f *Flow) receive() (answer Answer, number int, err error) {
	line, err := f.lines.ReadString('\n')
	if err != nil {
		return Answer{}, 0, err
	}
	var source string
	if _, err = fmt.Sscanf(line, "%s %d %s "+probeWord+"%d", &answer.Pod, &answer.Port, &source, &number); err == nil {
		answer.Source, err = netip.ParseAddrPort(source)
	}
	if err != nil || !strings.HasSuffix(line, " "+f.padding+"\n") {
		return Answer{}, 0, fmt.Errorf("from %s: a garbled answer: %.80q", f.RemoteAddr(), line)
	}
	return answer, number, nil
}
