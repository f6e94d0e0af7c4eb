package owners

import (
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"golang.org/x/crypto/chacha20poly1305"
)

type kind byte

const (
	hello kind = iota + 1
	add
	drop
	ask
	unable
	steerReport
)

// Message is what one datagram says.
type Message struct {
	kind     kind
	starting bool
	// buckets are those that an ask wants, or that were repeated just before a hello.
	buckets uint64
	digests [buckets]uint32
	// Basis is the sender's, in a hello.
	Basis  uint64
	claims []Claim
	// Services are those of SteerReports.
	Services []uint64
}

// SteerReports tell a node that datagrams of these Services have been steered to its pods.
func SteerReports(services []uint64) (messages []Message) {
	for some := range slices.Chunk(services, servicesPerMessage) {
		messages = append(messages, Message{kind: steerReport, Services: some})
	}
	return messages
}

// Unable is what a speaker that cannot load the programs sends in place of a hello.
func Unable() Message { return Message{kind: unable} }

// IsUnable reports whether the message is Unable.
func (m Message) IsUnable() bool { return m.kind == unable }

// IsStarting reports whether the message is a hello that wants an answer.
func (m Message) IsStarting() bool { return m.starting }

// Envelope is a Message with its sender.
type Envelope struct {
	From string
	// Stamp grows with each datagram of a sender, so that a replay can be told.
	Stamp uint64
	Message
}

const (
	// marker leads each datagram, and tells it from a wrapped packet on the same port.
	marker = 0xff
	// These two keep a datagram within IPv6's smallest MTU, with the longest name.
	claimsPerMessage, servicesPerMessage = 16, 112

	claimSize = len(Key{}) + len(Pod{})
	fixedSize = 1 + 1 + 8 + 8 + 8 + 1
)

var header = []byte{marker, 1}

// Sealer encrypts and authenticates datagrams.
type Sealer struct{ aead cipher.AEAD }

// NewSealer derives a key of its own from the speakers' shared one.
func NewSealer(secret []byte) (Sealer, error) {
	key, err := hkdf.Key(sha256.New, secret, nil, "lb-controller flow owners", chacha20poly1305.KeySize)
	if err != nil {
		return Sealer{}, err
	}
	aead, err := chacha20poly1305.NewX(key)
	return Sealer{aead}, err
}

// Seal makes the datagram.
func (s Sealer) Seal(e Envelope) []byte {
	plain := []byte{byte(e.kind), 0}
	if e.starting {
		plain[1] = 1
	}
	plain = binary.BigEndian.AppendUint64(plain, e.Stamp)
	plain = binary.BigEndian.AppendUint64(plain, e.buckets)
	plain = binary.BigEndian.AppendUint64(plain, e.Basis)
	plain = append(append(plain, byte(len(e.From))), e.From...) // A node's name has at most 253 bytes.
	if e.digests != [buckets]uint32{} {
		for _, digest := range e.digests {
			plain = binary.BigEndian.AppendUint32(plain, digest)
		}
	}
	for _, c := range e.claims {
		plain = append(append(plain, c.Key[:]...), c.Pod[:]...)
	}
	for _, id := range e.Services {
		plain = binary.BigEndian.AppendUint64(plain, id)
	}
	head := make([]byte, len(header)+s.aead.NonceSize())
	nonce := head[copy(head, header):]
	_, _ = rand.Read(nonce) // It never fails.
	return s.aead.Seal(head, nonce, plain, header)
}

// Open reads a datagram, unless it was sealed with another key or has been changed.
func (s Sealer) Open(datagram []byte) (e Envelope, ok bool) {
	head := len(header) + s.aead.NonceSize()
	if len(datagram) < head {
		return e, false
	}
	plain, err := s.aead.Open(nil, datagram[len(header):head], datagram[head:], datagram[:len(header)])
	if err != nil || datagram[1] != header[1] || len(plain) < fixedSize || len(plain) < fixedSize+int(plain[fixedSize-1]) {
		return e, false
	}
	e.kind, e.starting = kind(plain[0]), plain[1]&1 != 0
	e.Stamp, e.buckets, e.Basis = binary.BigEndian.Uint64(plain[2:]), binary.BigEndian.Uint64(plain[10:]), binary.BigEndian.Uint64(plain[18:])
	end := fixedSize + int(plain[fixedSize-1])
	e.From, plain = string(plain[fixedSize:end]), plain[end:]
	if e.kind == hello {
		for i := range min(buckets, len(plain)/4) {
			e.digests[i] = binary.BigEndian.Uint32(plain[4*i:])
		}
		return e, true
	}
	for ; e.kind == steerReport && len(plain) >= 8; plain = plain[8:] {
		e.Services = append(e.Services, binary.BigEndian.Uint64(plain))
	}
	for ; len(plain) >= claimSize; plain = plain[claimSize:] {
		e.claims = append(e.claims, Claim{Key(plain), Pod(plain[len(Key{}):])})
	}
	return e, true
}
