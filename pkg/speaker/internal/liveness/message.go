package liveness

import (
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"time"
)

type kind byte

const (
	ping kind = iota + 1
	ack
	// alert asks the receiver to look at a node. It is never believed.
	alert
	// warning is an alert at the first suspicion.
	warning
	// receipt carries a gossip.Receipt, and is none of the detector's business.
	receipt
)

// phase is what a speaker says of itself.
type phase byte

const (
	// starting is before its rules are in place, and while it rejoins.
	starting phase = iota
	ready
	// apart is ready, but perhaps cut off from the rest and so out of date.
	apart
	// leaving is on the way to a restart.
	leaving
)

// message is one datagram. Only an ack changes what is thought of a node, and only
// if it echoes a stamp not seen before, so a replay proves nothing.
type message struct {
	kind  kind
	phase phase
	// relayed is set by a third node that passes the message on.
	relayed bool
	// disowned says that the sender holds the receiver to be Down, or has just suspected it.
	disowned bool
	// failed says that the sender cannot serve, and moved that its address has just changed.
	failed, moved bool
	stamp         uint64
	// hold is how long the sender may take to restart.
	hold     time.Duration
	from, to string
	// about is the node that an alert or a warning is about. A receipt has its LoadBalancer here and in uid, and the generation in stamp.
	about, uid string
}

// wireVersion leads each datagram. Fields may be appended without changing it.
const wireVersion = 1

const (
	flagRelayed = 1 << iota
	flagDisowned
	flagFailed
	flagMoved
	// With flagFailed, the sender's phase is in the flags from this bit up.
	failedPhaseShift = iota
)

func (m message) seal(key cipher.AEAD) []byte {
	var flags byte
	if m.relayed {
		flags |= flagRelayed
	}
	if m.disowned {
		flags |= flagDisowned
	}
	if m.failed {
		flags |= flagFailed | byte(m.phase)<<failedPhaseShift
		// A speaker that does not know the flag must not elect this node either.
		if m.phase == ready || m.phase == apart {
			m.phase, m.hold = starting, 0
		}
	}
	if m.moved {
		flags |= flagMoved
	}
	plain := append(make([]byte, 0, 128), byte(m.kind), byte(m.phase), flags)
	plain = binary.BigEndian.AppendUint64(plain, m.stamp)
	plain = binary.BigEndian.AppendUint32(plain, uint32(m.hold.Milliseconds()))
	// A node's name has at most 253 bytes.
	for _, name := range []string{m.from, m.to, m.about} {
		plain = append(append(plain, byte(len(name))), name...)
	}
	plain = append(plain, m.uid...)
	head := make([]byte, 1+key.NonceSize(), 1+key.NonceSize()+len(plain)+key.Overhead())
	head[0] = wireVersion
	_, _ = rand.Read(head[1:]) // It never fails.
	return key.Seal(head, head[1:], plain, []byte{wireVersion})
}

func unseal(key cipher.AEAD, datagram []byte) (message, bool) {
	head := 1 + key.NonceSize()
	if len(datagram) < head || datagram[0] != wireVersion {
		return message{}, false
	}
	plain, err := key.Open(nil, datagram[1:head], datagram[head:], []byte{wireVersion})
	if err != nil {
		return message{}, false
	}
	return decode(plain)
}

func decode(plain []byte) (message, bool) {
	const fixed = 15
	if len(plain) < fixed {
		return message{}, false
	}
	m := message{
		kind: kind(plain[0]), phase: phase(plain[1]),
		relayed: plain[2]&flagRelayed != 0, disowned: plain[2]&flagDisowned != 0,
		failed: plain[2]&flagFailed != 0, moved: plain[2]&flagMoved != 0,
		stamp: binary.BigEndian.Uint64(plain[3:]),
		hold:  time.Duration(binary.BigEndian.Uint32(plain[11:])) * time.Millisecond,
	}
	if m.failed {
		m.phase = phase(plain[2] >> failedPhaseShift & 0b11)
	}
	rest := plain[fixed:]
	for _, name := range []*string{&m.from, &m.to, &m.about} {
		if len(rest) == 0 || len(rest) <= int(rest[0]) {
			return message{}, false
		}
		end := 1 + int(rest[0])
		*name, rest = string(rest[1:end]), rest[end:]
	}
	if m.kind == receipt {
		m.uid = string(rest)
	}
	return m, true
}
