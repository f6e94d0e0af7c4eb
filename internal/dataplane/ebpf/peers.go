package ebpf

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/owners"
)

const (
	// Hellos go to every node each second, or more slowly where that would be over 50 a second.
	helloInterval = time.Second
	helloGap      = 20 * time.Millisecond
	// missedHellos are enough to stop counting on a node.
	missedHellos = 5
	// silentAfter outlasts a speaker's restart.
	silentAfter = 45 * time.Second
	// replayWindow is how long after a node's last datagram an older one is refused. Its clock may have been set back.
	replayWindow = 30 * time.Second
	// socketBuffer takes the burst of claims that follows a change of pods.
	socketBuffer = 8 << 20
)

func listen() (*net.UDPConn, error) {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{Port: Port})
	if err != nil {
		return nil, fmt.Errorf("opening UDP port %d: %w", Port, err)
	}
	if raw, err := socket.SyscallConn(); err == nil {
		// With small buffers claims are lost, and asked for again.
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, socketBuffer)
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer)
		})
	}
	return socket, nil
}

// receive passes datagrams on until the socket is closed.
func receive(socket *net.UDPConn, datagrams chan<- []byte, done <-chan struct{}) {
	for buffer := make([]byte, 1500); ; {
		n, err := socket.Read(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		select {
		case datagrams <- bytes.Clone(buffer[:n]):
		case <-done:
			return
		}
	}
}

// peer is another node's speaker.
type peer struct {
	address netip.AddrPort
	// greeted is when it was first sent a hello, and heard when it last sent anything.
	greeted, heard time.Time
	// complete is the last hello by which this node had all its claims, and basis what they were made for.
	// agreed is the last such hello whose basis was this node's too.
	complete, agreed time.Time
	basis            uint64
	stamp            uint64
	unable           bool
	// changed is true if its last datagram was its first, ended a silence, or changed unable.
	changed bool
}

// peers is the exchange with the other speakers. It belongs to Run.
type peers struct {
	socket  *net.UDPConn
	cluster *dataplane.Cluster
	key     []byte
	sealer  owners.Sealer
	byName  map[string]*peer
	stamp   uint64
	// nextHello is zero when one is due at once.
	nextHello time.Time
}

// follow takes the cluster and the key, and gives the nodes that have left.
func (p *peers) follow(cluster *dataplane.Cluster, key []byte) (left []string) {
	if !bytes.Equal(key, p.key) {
		p.key, p.nextHello = nil, time.Time{}
		if sealer, err := owners.NewSealer(key); err == nil && len(key) > 0 {
			p.key, p.sealer = key, sealer
		}
	}
	if cluster == p.cluster {
		return nil
	}
	p.cluster = cluster
	for name := range p.byName {
		if len(cluster.Nodes[name]) == 0 {
			delete(p.byName, name)
			left = append(left, name)
		}
	}
	for name, addresses := range cluster.Nodes {
		if name == cluster.Node || len(addresses) == 0 {
			continue
		}
		if p.byName[name] == nil {
			p.byName[name], p.nextHello = &peer{}, time.Time{}
		}
		p.byName[name].address = netip.AddrPortFrom(addresses[0], Port)
	}
	return left
}

func (p *peers) interval() time.Duration {
	return max(helloInterval, time.Duration(len(p.byName))*helloGap)
}

// send drops errors, since hellos mend any loss.
func (p *peers) send(messages []owners.Message, to func(name string, peer *peer) bool) {
	if p.key == nil {
		return
	}
	for _, m := range messages {
		p.stamp = max(p.stamp+1, uint64(time.Now().UnixNano()))
		datagram := p.sealer.Seal(owners.Envelope{From: p.cluster.Node, Stamp: p.stamp, Message: m})
		for name, peer := range p.byName {
			if to(name, peer) {
				_, _ = p.socket.WriteToUDPAddrPort(datagram, peer.address)
			}
		}
	}
}

// tell spares the silent nodes, which ask for what they have missed when they are back.
func (p *peers) tell(messages []owners.Message, now time.Time) {
	p.send(messages, func(_ string, peer *peer) bool {
		return !peer.unable && now.Sub(peer.heard) < missedHellos*p.interval()
	})
}

// greet sends the hellos if they are due. With no ledger it says that this node runs no programs.
func (p *peers) greet(ledger *owners.Ledger, now time.Time) {
	if p.key == nil || now.Before(p.nextHello) {
		return
	}
	p.nextHello = now.Add(p.interval())
	for _, unheard := range []bool{false, true} {
		hello := owners.Unable()
		if ledger != nil {
			hello = ledger.Hello(unheard)
		}
		p.send([]owners.Message{hello}, func(_ string, peer *peer) bool {
			if peer.greeted.IsZero() {
				peer.greeted = now
			}
			return peer.heard.IsZero() == unheard
		})
	}
}

// open gives a datagram's message, unless it is forged or a replay.
func (p *peers) open(datagram []byte, now time.Time) (e owners.Envelope, ok bool) {
	if p.key == nil {
		return e, false
	}
	e, ok = p.sealer.Open(datagram)
	peer := p.byName[e.From]
	if !ok || peer == nil || e.Stamp <= peer.stamp && now.Sub(peer.heard) < replayWindow {
		return e, false
	}
	peer.changed = peer.heard.IsZero() || p.isSilent(peer, now) || peer.unable != e.IsUnable()
	peer.stamp, peer.heard, peer.unable = e.Stamp, now, e.IsUnable()
	return e, true
}

// absence is why a node is not steered to.
type absence uint8

const (
	present absence = iota
	// silent nodes keep their flows, since the programs outlive a speaker. But they do not outlive a reboot.
	silent
	noPrograms
)

func (p *peers) isSilent(peer *peer, now time.Time) bool {
	last := cmp.Or(peer.heard, peer.greeted)
	return !last.IsZero() && now.Sub(last) > max(silentAfter, missedHellos*p.interval())
}

// judge notes which nodes cannot be steered to. One that has not been heard is trusted until it has had time to answer.
func (p *peers) judge(absent map[string]absence, previousPeers map[string]bool, now time.Time) (changed bool) {
	for name, peer := range p.byName {
		verdict, overdue := present, !previousPeers[name] && !peer.greeted.IsZero() && now.Sub(peer.greeted) >= missedHellos*p.interval()
		if peer.unable || peer.heard.IsZero() && (absent[name] == noPrograms || overdue) {
			verdict = noPrograms
		} else if p.isSilent(peer, now) {
			verdict = silent
		}
		changed = changed || verdict != absent[name]
		if absent[name] = verdict; verdict == present {
			delete(absent, name)
		}
	}
	return changed
}
