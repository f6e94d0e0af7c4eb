// Package nlsock streams netlink replies. The libraries collect a whole dump first, which for a
// busy node's conntrack table is hundreds of megabytes.
package nlsock

import (
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Conn is a netlink socket for one goroutine.
type Conn struct {
	*netlink.Conn
	buffer []byte
	// room is the size of the longest datagram that the socket is known to take.
	room int
}

// Dial opens a socket in the calling thread's network namespace.
func Dial(protocol int) (*Conn, error) {
	conn, err := netlink.Dial(protocol, nil)
	if err != nil {
		return nil, err
	}
	// Without this an error quotes its whole request, which may not fit in the buffer.
	if err := conn.SetOption(netlink.CapAcknowledge, true); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &Conn{Conn: conn, buffer: make([]byte, 64<<10), room: 64 << 10}, nil
}

// Close releases the socket. The Conn may be nil.
func (c *Conn) Close() {
	if c != nil {
		_ = c.Conn.Close() // Nothing is buffered.
	}
}

// Read waits for one datagram and passes on its messages. Their data is valid only during the call.
func (c *Conn) Read(each func(netlink.Header, []byte)) error { return c.read(true, each) }

func (c *Conn) read(wait bool, each func(netlink.Header, []byte)) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var size int
	var readErr error
	err = raw.Read(func(fd uintptr) bool {
		size, readErr = unix.Read(int(fd), c.buffer)
		return !wait || !errors.Is(readErr, unix.EAGAIN)
	})
	if err = errors.Join(err, readErr); err != nil {
		return err
	}
	for rest := c.buffer[:size]; len(rest) >= unix.NLMSG_HDRLEN; {
		length := int(binary.NativeEndian.Uint32(rest))
		if length < unix.NLMSG_HDRLEN || length > len(rest) {
			return unix.EBADMSG
		}
		each(netlink.Header{
			Type:     netlink.HeaderType(binary.NativeEndian.Uint16(rest[4:])),
			Sequence: binary.NativeEndian.Uint32(rest[8:]),
		}, rest[unix.NLMSG_HDRLEN:length])
		rest = rest[min(align(length), len(rest)):]
	}
	return nil
}

// Dump sends a dump request and passes on each reply, which is valid only during the call.
func (c *Conn) Dump(kind uint16, request []byte, each func([]byte)) error {
	sent, err := c.Send(netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(kind), Flags: netlink.Request | netlink.Dump},
		Data:   request,
	})
	var result error
	for done := false; err == nil && !done; {
		err = c.Read(func(header netlink.Header, data []byte) {
			switch {
			case header.Sequence != sent.Header.Sequence:
			case header.Type == netlink.Done, header.Type == netlink.Error:
				done, result = true, status(data)
			default:
				each(data)
			}
		})
	}
	return errors.Join(err, result)
}

// Do sends requests in one datagram, and returns the first error but those to ignore. The kernel
// serves them before the send returns, so every answer is waiting by then.
func (c *Conn) Do(requests []netlink.Message, ignore ...error) error {
	size := 0
	for _, request := range requests {
		size += unix.NLMSG_HDRLEN + align(len(request.Data))
	}
	if size > c.room {
		// The kernel doubles it, which covers its own overhead.
		if err := c.SetWriteBuffer(size); err != nil {
			return err
		}
		c.room = size
	}
	if _, err := c.SendMessages(requests); err != nil {
		return err
	}
	var first error
	for {
		err := c.read(false, func(header netlink.Header, data []byte) {
			if err := status(data); header.Type == netlink.Error && first == nil && !slices.Contains(ignore, err) {
				first = err
			}
		})
		switch {
		case errors.Is(err, unix.EAGAIN):
			return first
		case errors.Is(err, unix.ENOBUFS):
			first = cmp.Or(first, err)
		case err != nil:
			return err
		}
	}
}

func status(data []byte) error {
	if len(data) < 4 {
		return nil
	}
	if code := int32(binary.NativeEndian.Uint32(data)); code < 0 {
		return unix.Errno(-code)
	}
	return nil
}

// Attributes yields the type and value of each attribute in data, without copying.
func Attributes(data []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for rest := data; len(rest) >= unix.NLA_HDRLEN; {
			length := int(binary.NativeEndian.Uint16(rest))
			if length < unix.NLA_HDRLEN || length > len(rest) {
				return
			}
			kind := binary.NativeEndian.Uint16(rest[2:]) &^ (unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER)
			if !yield(kind, rest[unix.NLA_HDRLEN:length]) {
				return
			}
			rest = rest[min(align(length), len(rest)):]
		}
	}
}

// Attribute returns the value of the first attribute of a type, or nil.
func Attribute(data []byte, want uint16) []byte {
	for kind, value := range Attributes(data) {
		if kind == want {
			return value
		}
	}
	return nil
}

// Append adds an attribute to a message.
func Append(message []byte, kind uint16, value []byte) []byte {
	message = binary.NativeEndian.AppendUint16(message, uint16(unix.NLA_HDRLEN+len(value)))
	message = binary.NativeEndian.AppendUint16(message, kind)
	message = append(message, value...)
	return append(message, make([]byte, align(len(value))-len(value))...)
}

func align(length int) int { return (length + 3) &^ 3 }
