package liveness

import (
	"bytes"
	"crypto/cipher"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/chacha20poly1305"
)

func testKey(fill byte) []byte { return bytes.Repeat([]byte{fill}, chacha20poly1305.KeySize) }

func testCipher(t *testing.T, fill byte) cipher.AEAD {
	key, err := chacha20poly1305.NewX(testKey(fill))
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func TestOnlyTheKeyOpensAMessage(t *testing.T) {
	key := testCipher(t, 1)
	want := message{
		kind: alert, phase: leaving, relayed: true, disowned: true, stamp: 1 << 60, hold: time.Hour,
		from: "node-one", to: strings.Repeat("n", 253), about: "node-three",
	}
	datagram := want.seal(key)
	if got, ok := unseal(key, datagram); !ok || got != want {
		t.Errorf("got %+v, %t; want %+v", got, ok, want)
	}
	if bytes.Contains(datagram, []byte(want.from)) {
		t.Error("a name is in the clear")
	}
	if _, ok := unseal(testCipher(t, 2), datagram); ok {
		t.Error("another key opened it")
	}
	for i := range datagram {
		changed := bytes.Clone(datagram)
		changed[i] ^= 1
		_, changedOpens := unseal(key, changed)
		if _, cutOpens := unseal(key, datagram[:i]); changedOpens || cutOpens {
			t.Fatalf("it opens when changed or cut at byte %d", i)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(append(make([]byte, 15), 1, 'a', 1, 'b', 0))
	f.Add(append(make([]byte, 15), 255, 'a'))
	f.Fuzz(func(t *testing.T, plain []byte) {
		if m, ok := decode(plain); ok && 18+len(m.from)+len(m.to)+len(m.about) > len(plain) {
			t.Errorf("%+v came from %d bytes", m, len(plain))
		}
	})
}
