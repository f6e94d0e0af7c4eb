package layer2

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"github.com/mdlayher/packet"

	"github.com/lb-controller/lb-controller/internal/kube"
)

// Prober finds out, by ARP and NDP, which of some addresses other hosts have.
// Step and Close belong to one goroutine. Any may call Serve.
type Prober struct {
	wake  kube.Wake
	ports []*port

	mu     sync.Mutex
	ledger *probeLedger
	// scannedAt is when ports were last matched with the node's interfaces.
	scannedAt time.Time
}

// Findings is what a Prober knows.
type Findings struct {
	// Settled is true once every address has been probed.
	Settled bool
	Hosts   map[netip.Addr]MAC
	// Next is when Step is due again, or zero.
	Next time.Time
}

// NewProber makes a Prober that signals wake when a host is heard. It opens no socket until it has addresses.
func NewProber(wake kube.Wake) *Prober { return &Prober{wake: wake, ledger: newProbeLedger()} }

// Serve says that a Service has come to an address, or with -1 has left it. Such an address is not probed.
func (p *Prober) Serve(ip netip.Addr, step int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ledger.serve(ip, step, time.Now())
}

// Step sends what is due for these addresses, of which the first matter most.
func (p *Prober) Step(addresses []netip.Addr) (Findings, error) {
	now := time.Now()
	var err error
	if len(addresses) == 0 {
		p.Close()
	} else if now.Sub(p.scannedAt) >= recheckGap {
		if err = p.openPorts(addresses); err != nil {
			return Findings{Next: now.Add(recheckGap)}, err
		}
		p.scannedAt = now
	}

	p.mu.Lock()
	if !slices.Equal(addresses, p.ledger.addresses) {
		p.ledger.watch(addresses)
	}
	questions, settled := p.ledger.step(now)
	p.mu.Unlock()
	for _, q := range questions {
		if failure := p.ask(q); failure != nil && q.first {
			// A question that was never sent must not count as unanswered.
			p.mu.Lock()
			p.ledger.findings[q.ip].unanswered = 0
			p.mu.Unlock()
			err = failure
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	found := Findings{Settled: settled, Hosts: p.ledger.hosts(now), Next: p.ledger.recheckAt}
	if !settled && err == nil {
		found.Next = now.Add(probeGap)
	}
	return found, err
}

// Close closes the sockets. A later Step opens them again.
func (p *Prober) Close() {
	for _, port := range p.ports {
		port.close()
	}
	p.ports, p.scannedAt = nil, time.Time{}
}

func (d device) onSubnetOf(ip netip.Addr) bool {
	return d.SubnetOf(ip).IsValid()
}

func (p *Prober) openPorts(addresses []netip.Addr) error {
	devices, err := scanDevices()
	if err != nil {
		return err
	}
	devices = slices.DeleteFunc(devices, func(d device) bool { return !d.facesLAN() && !slices.ContainsFunc(addresses, d.onSubnetOf) })
	p.ports = slices.DeleteFunc(p.ports, func(open *port) bool {
		gone := !slices.ContainsFunc(devices, open.equal)
		if gone {
			open.close()
		}
		return gone
	})
	for _, d := range devices {
		if slices.ContainsFunc(p.ports, func(open *port) bool { return open.equal(d) }) {
			continue
		}
		opened, failure := p.openPort(d)
		if failure == nil {
			p.ports = append(p.ports, opened)
		} else if slices.ContainsFunc(addresses, d.onSubnetOf) || len(devices) == 1 {
			err = fmt.Errorf("opening %s: %w", d.Name, failure)
		}
	}
	return err
}

func (p *Prober) openPort(d device) (*port, error) {
	opened, err := openPort(d)
	if err != nil {
		return nil, err
	}
	var everyone sieve
	for i := range everyone {
		everyone[i] = ^uint32(0)
	}
	if err := opened.hearRivalsOf(everyone); err != nil {
		opened.close()
		return nil, err
	}
	go p.listen(opened.arp, parseARP)
	go p.listen(opened.ndp, parseNDP)
	return opened, nil
}

func (p *Prober) listen(conn *packet.Conn, parse func([]byte, MAC) (heard, bool)) {
	for h, ok := range receive(conn, parse) {
		if ok {
			p.hear(h.claimed, h.mac)
		}
	}
}

func (p *Prober) hear(ip netip.Addr, host MAC) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ledger.hear(ip, host, time.Now()) {
		p.wake.Signal()
	}
}

// ask sends a question on the links that have its subnet, or else on all.
func (p *Prober) ask(q question) error {
	ports := slices.DeleteFunc(slices.Clone(p.ports), func(port *port) bool { return !port.onSubnetOf(q.ip) })
	if len(ports) == 0 {
		ports = p.ports
	}
	failure := errors.New("no interface is up")
	for _, port := range ports {
		// A node does not hear its own kernel, which may have the address from keepalived or the like.
		if slices.Contains(port.addresses, q.ip) {
			p.hear(q.ip, port.MAC)
			return nil
		}
		if err := port.send(q.ip, q.frame(port.device)); err == nil {
			failure = nil
		} else if failure != nil {
			failure = fmt.Errorf("sending on %s: %w", port.Name, err)
		}
	}
	return failure
}

// frame is an ARP request (RFC 5227 section 2.1.1) or a neighbour solicitation (RFC 4862 section 5.4.2).
func (q question) frame(d device) frame {
	from := netip.IPv6Unspecified()
	if q.ip.Is4() {
		from = netip.IPv4Unspecified()
	}
	if i := slices.IndexFunc(d.addresses, d.SubnetOf(q.ip).Contains); !q.first && i >= 0 {
		from = d.addresses[i]
	}
	from = cmp.Or(q.from, from)
	if q.ip.Is4() {
		return frame{cmp.Or(q.to, broadcast), arpPacket(arp.OperationRequest, d.MAC, from, MAC{}, q.ip)}
	}
	solicitation := &ndp.NeighborSolicitation{TargetAddress: q.ip}
	if !from.IsUnspecified() {
		solicitation.Options = []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: net.HardwareAddr(d.MAC[:])}}
	}
	// Neither call can fail with Ethernet and IPv6 addresses.
	group, _ := ndp.SolicitedNodeMulticast(q.ip)
	body, _ := ndp.MarshalMessage(solicitation)
	to := group.As16()
	return frame{cmp.Or(q.to, MAC{0x33, 0x33, to[12], to[13], to[14], to[15]}), ndpPacket(from, group, body)}
}
