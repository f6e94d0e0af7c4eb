package ruleset

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/nlsock"
)

// eventBuffer holds the events of a large kube-proxy sync. Losing any costs a Sync.
const eventBuffer = 16 << 20

// listen starts to queue the events of other programs' changes.
func (k *Kernel) listen() error {
	own, err := k.nft.GetPortID()
	if err == nil {
		err = errors.Join(k.events.SetReadBuffer(eventBuffer), ignoreSenders(k.events, own, k.raw.PID()), k.events.JoinGroup(unix.NFNLGRP_NFTABLES))
	}
	if err != nil {
		return fmt.Errorf("watching nftables (NET_ADMIN is needed): %w", err)
	}
	return nil
}

// manyElements is the size from which a transaction is worth not watching.
const manyElements = 2000

// commitUnwatched stops listening for the length of a transaction. While anyone listens, the kernel
// builds an event of a page's size for each element, which takes longer than the change itself.
func (k *Kernel) commitUnwatched(b batch) error {
	before, err := k.generation()
	if err != nil {
		return err
	}
	// It fails only for a socket that is closed, and then so does the joining.
	_ = k.events.LeaveGroup(unix.NFNLGRP_NFTABLES)
	err = errors.Join(k.commit(b), k.events.JoinGroup(unix.NFNLGRP_NFTABLES))
	after, afterErr := k.generation()
	k.unheard = k.unheard || err == nil && (afterErr != nil || after != before+1)
	return err
}

// generation counts the transactions of all programs.
func (k *Kernel) generation() (uint32, error) {
	replies, err := k.raw.Execute(netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(message(unix.NFT_MSG_GETGEN)), Flags: netlink.Request},
		Data:   make([]byte, headerSize),
	})
	if err != nil {
		return 0, err
	}
	for _, reply := range replies {
		if id := nlsock.Attribute(reply.Data[headerSize:], unix.NFTA_GEN_ID); len(id) == 4 {
			return binary.BigEndian.Uint32(id), nil
		}
	}
	return 0, unix.EBADMSG
}

// Unheard reports, once, that another program changed the ruleset while Watch was not listening.
func (k *Kernel) Unheard() (unheard bool) {
	unheard, k.unheard = k.unheard, false
	return unheard
}

func ignoreSenders(conn *nlsock.Conn, first, second uint32) error {
	const senderOffset = 12
	filter, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: senderOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(native(first)), SkipTrue: 2},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(native(second)), SkipTrue: 1},
		bpf.RetConstant{Val: 1 << 20},
		bpf.RetConstant{Val: 0},
	})
	if err != nil {
		return err
	}
	return conn.SetBPF(filter)
}

// Watch reports, on a goroutine of its own, until ctx ends. It calls tampered when our tables were changed, or may have been,
// and firewalled when another table's chain on the forward hook was.
func (k *Kernel) Watch(ctx context.Context, tampered, firewalled func()) error {
	defer context.AfterFunc(ctx, func() { _ = k.events.SetReadDeadline(time.Unix(1, 0)) })()
	for {
		var ours, forward bool
		err := k.events.Read(func(header netlink.Header, data []byte) {
			if len(data) < headerSize || uint16(header.Type) == message(unix.NFT_MSG_NEWGEN) {
				return
			}
			if nameIn(data, tableAttribute) == TableName {
				ours = true
			} else if uint16(header.Type) == message(unix.NFT_MSG_NEWCHAIN) && dropsForwardedByDefault(data) {
				forward = true
			}
		})
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, unix.ENOBUFS):
			ours, forward = true, true
		case err != nil:
			return fmt.Errorf("watching nftables: %w", err)
		}
		if ours {
			tampered()
		}
		if forward {
			firewalled()
		}
	}
}
