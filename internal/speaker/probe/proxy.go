package probe

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

const (
	// afterProxy is just behind the translation that kube-proxy does, with IPVS too.
	afterProxy = -97
	// A question's packet has its place in the batch in the low bits of its label.
	firstLabel = 0xf000
	batchSize  = 128
)

// questionPort is the source port of a question's packet.
var questionPort = dataplane.ProbePorts.First - 1

// Question asks whether the cluster's proxy gives a pod to a client's packet for a listener.
type Question struct {
	Protocol ports.Protocol
	Client   netip.Addr
	To       netip.AddrPort
}

// ProxyTest asks the proxy with packets from this node, and drops each right behind the proxy's rules. No pod sees one.
type ProxyTest struct {
	rules  *nftables.Conn
	traces *traceReader
}

// OpenProxyTest adds the rules that drop those packets. They go with Close.
func OpenProxyTest() (*ProxyTest, error) {
	traces, err := listenForTraces()
	if err != nil {
		return nil, err
	}
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, errors.Join(err, traces.Close())
	}
	t := ownedTable(conn, guardTable+"-proxy", nftables.TableFamilyINet, ipv4)
	chain := t.hook("output", nftables.ChainHookOutput, afterProxy, "")
	for _, t.layout = range []layout{ipv4, ipv6} {
		t.rule(chain, t.isQuestion().expressions(), startTracing, drop)
	}
	test := &ProxyTest{conn, traces}
	if err := conn.Flush(); err != nil {
		test.Close()
		return nil, fmt.Errorf("adding the rules that test the cluster's proxy: %w", err)
	}
	return test, nil
}

func (l layout) isQuestion() pattern {
	return pattern{equal(l.transport, 2, uint32(questionPort)), {l.label, 2, firstLabel, firstLabel + batchSize}}
}

// Close removes the rules.
func (t *ProxyTest) Close() {
	_, _ = t.rules.CloseLasting(), t.traces.Close() // Nothing is buffered.
}

// Forwards answers each question.
func (t *ProxyTest) Forwards(questions []Question) ([]bool, error) {
	var sockets [2]int
	for i, family := range []int{unix.AF_INET, unix.AF_INET6} {
		fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
		if sockets[i] = fd; err == nil {
			defer unix.Close(fd)
		} else if family == unix.AF_INET {
			return nil, fmt.Errorf("opening a raw socket, which takes NET_RAW: %w", err)
		}
	}
	var answers []bool
	for batch := range slices.Chunk(questions, batchSize) {
		// The last packet is for no Service, and marks the end of the batch's events.
		loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
		for i, q := range append(slices.Clip(batch), Question{ports.UDP, loopback, netip.AddrPortFrom(loopback, 9)}) {
			packet := Probe{q.Protocol, netip.AddrPortFrom(q.Client, questionPort), q.To, uint32(firstLabel + i)}.first()
			// Routed to loopback, it needs no route to the address. Being dropped, it always fails.
			if q.Client.Is4() {
				_ = unix.Sendto(sockets[0], packet, 0, &unix.SockaddrInet4{Addr: loopback.As4()})
			} else {
				_ = unix.Sendto(sockets[1], packet, 0, &unix.SockaddrInet6{Addr: netip.IPv6Loopback().As16()})
			}
		}
		translated, err := t.collect(batch)
		if err != nil {
			return nil, fmt.Errorf("testing the cluster's proxy: %w", err)
		}
		answers = append(answers, translated...)
	}
	return answers, nil
}

func (t *ProxyTest) collect(batch []Question) ([]bool, error) {
	translated := make([]bool, len(batch))
	if err := t.traces.SetReadDeadline(time.Now().Add(2 * time.Second)); err != nil {
		return nil, err
	}
	for {
		events, err := t.traces.read()
		if err != nil {
			return nil, err
		}
		for _, e := range events {
			l := ipv4
			if len(e.packet) > 0 && e.packet[0]>>4 == 6 {
				l = ipv6
			}
			f, ok := l.flowOf(e.packet)
			if !ok || e.table != guardTable+"-proxy" || !l.isQuestion().matches(e.packet) {
				continue
			}
			i := int(be.Uint16(e.packet[l.label:])) - firstLabel
			if i >= len(batch) {
				return translated, nil
			}
			translated[i] = f.to != batch[i].To
		}
	}
}
