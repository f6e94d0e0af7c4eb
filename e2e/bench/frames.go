package main

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func withRawSocket(t lab.T, l *lab.Lab, send func(fd int) error) {
	must(t, l.LAN.Do(func() error {
		fd, err := openRaw("eth0")
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return send(fd)
	}))
}

// sendAll sends each frame at least once.
func sendAll(t lab.T, l *lab.Lab, frames [][]byte) {
	withRawSocket(t, l, func(fd int) (err error) {
		for sent := 0; sent < len(frames) && err == nil; sent += turn {
			_, err = blast(fd, frames, sent)
		}
		return err
	})
}

func frame(to net.HardwareAddr, source, target netip.AddrPort) []byte {
	const payload = 160 // 20 ms of G.711
	ip := slices.Concat([]byte{0x45, 0, 0, 28 + payload, 0, 0, 0x40, 0, 64, unix.IPPROTO_UDP, 0, 0}, source.Addr().AsSlice(), target.Addr().AsSlice())
	sum := uint32(0)
	for pair := range slices.Chunk(ip, 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	sum = sum>>16 + sum&0xffff
	binary.BigEndian.PutUint16(ip[10:], ^uint16(sum+sum>>16))
	udp := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, source.Port()), target.Port())
	return slices.Concat(to, []byte{2, 0, 0, 0, 0, 1, 8, 0}, ip, udp, []byte{0, 8 + payload, 0, 0}, make([]byte, payload))
}

func openRaw(name string) (fd int, err error) {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return 0, err
	}
	if fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0); err != nil {
		return 0, err
	}
	if err = unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: link.Index}); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

// blast sends one turn of frames in one system call, so that its cost does not blur the difference between paths.
func blast(fd int, frames [][]byte, first int) (time.Duration, error) {
	messages := make([]struct {
		header unix.Msghdr
		_      uint32
	}, turn)
	for i := range messages {
		frame := frames[(first+i)%len(frames)]
		messages[i].header.Iov = &unix.Iovec{Base: &frame[0]}
		messages[i].header.Iov.SetLen(len(frame))
		messages[i].header.SetIovlen(1)
	}
	started := time.Now()
	if _, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(unsafe.Pointer(&messages[0])), turn, 0, 0, 0); errno != 0 {
		return 0, errno
	}
	return time.Since(started), nil
}
