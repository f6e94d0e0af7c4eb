package speaker

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
	"github.com/lb-controller/lb-controller/internal/speaker/probe"
)

// Cleanup removes what a speaker left in this node's kernel: its eBPF programs and maps, its nftables tables,
// and the conntrack entries that they translated. A speaker that is still running puts them back.
func Cleanup() error { return errors.Join(ebpf.Cleanup(), nftables.Cleanup(), probe.Cleanup()) }

// AwaitStopped waits until no speaker runs on this node, and reports false if ctx ends first.
// It goes by the gossip port, which a speaker keeps open for as long as it may write rules.
func AwaitStopped(ctx context.Context) bool {
	const period = 250 * time.Millisecond
	// Twice in a row, since a speaker that is stopping closes the port a moment before it ends.
	for free := 0; free < 2; {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(period):
		}
		free++
		if conn, err := net.ListenUDP("udp", &net.UDPAddr{Port: gossip.Port}); err != nil {
			free = 0
		} else {
			_ = conn.Close() // Nothing was sent.
		}
	}
	return true
}
