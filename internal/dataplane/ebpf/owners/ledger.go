// Package owners lets speakers tell each other of the flows and clients that their own pods have,
// and that a hash would send elsewhere. Any node can then be the entry for them.
//
// A speaker sends each change of its claims at once, and repeats a digest of them all. A peer whose
// copy differs asks for that part again, so loss and restarts mend themselves. Claims outlast their
// speaker's silence, since its pods do too. The package has no socket and no clock.
package owners

import (
	"bytes"
	"hash/crc32"
	"slices"
)

// Key names a flow or a client, in the same way on every node.
type Key [38]byte

// Pod is a pod's address.
type Pod [16]byte

// Claim says that a pod has a flow or a client.
type Claim struct {
	Key Key
	Pod Pod
}

// buckets is how many parts the claims are compared and repeated in.
const buckets = 64

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// locate gives a claim's bucket, and its term in that bucket's digest.
func (c Claim) locate() (bucket int, term uint32) {
	sum := crc32.Update(crc32.Checksum(c.Key[:], castagnoli), castagnoli, c.Pod[:])
	// A CRC is linear, so without the mixing similar claims would cancel out.
	mixed := (uint64(sum) + 1) * 0x9e3779b97f4a7c15
	mixed = (mixed ^ mixed>>29) * 0xbf58476d1ce4e5b9
	return int(mixed >> 58), uint32(mixed>>20) | 1
}

// book is one speaker's claims. A claim is false from when its bucket is asked for until it is heard again.
type book struct {
	claims  [buckets]map[Claim]bool
	digests [buckets]uint32
}

func (b *book) add(c Claim) (isNew bool) {
	bucket, term := c.locate()
	if b.claims[bucket] == nil {
		b.claims[bucket] = map[Claim]bool{}
	}
	_, had := b.claims[bucket][c]
	if b.claims[bucket][c] = true; !had {
		b.digests[bucket] += term
	}
	return !had
}

func (b *book) remove(c Claim) (had bool) {
	bucket, term := c.locate()
	if _, had = b.claims[bucket][c]; had {
		delete(b.claims[bucket], c)
		b.digests[bucket] -= term
	}
	return had
}

// Ledger holds this speaker's claims and its peers'.
type Ledger struct {
	// Basis names the state of the pods that this speaker's claims were made for. Its hellos carry it.
	Basis uint64

	limit   int
	changed func(Key)
	own     book
	peers   map[string]*book
	// pods has every peer's claim to a key, sorted.
	pods  map[Key][]Pod
	count int
}

// NewLedger makes a ledger that takes up to limit claims of peers, and calls changed when a key's Owner may have changed.
func NewLedger(limit int, changed func(Key)) *Ledger {
	return &Ledger{limit: limit, changed: changed, peers: map[string]*book{}, pods: map[Key][]Pod{}}
}

// Owner gives the pod that the peers claim a key for. Of several, every node picks the same.
func (l *Ledger) Owner(key Key) (Pod, bool) {
	if pods := l.pods[key]; len(pods) > 0 {
		return pods[0], true
	}
	return Pod{}, false
}

// Len counts the peers' claims.
func (l *Ledger) Len() int { return l.count }

// Claim replaces this speaker's claims, and gives the messages that tell the peers.
func (l *Ledger) Claim(claims map[Claim]bool) []Message {
	var added, dropped []Claim
	for _, bucket := range l.own.claims {
		for c := range bucket {
			if !claims[c] && l.own.remove(c) {
				dropped = append(dropped, c)
			}
		}
	}
	for c := range claims {
		if l.own.add(c) {
			added = append(added, c)
		}
	}
	return append(batches(add, added), batches(drop, dropped)...)
}

// Add makes one more claim, until the next call of Claim.
func (l *Ledger) Add(c Claim) []Message {
	if !l.own.add(c) {
		return nil
	}
	return batches(add, []Claim{c})
}

func batches(k kind, claims []Claim) (messages []Message) {
	for batch := range slices.Chunk(claims, claimsPerMessage) {
		messages = append(messages, Message{kind: k, claims: batch})
	}
	return messages
}

// Hello gives the message to repeat. With starting, the peers answer with theirs at once.
func (l *Ledger) Hello(starting bool) Message {
	return Message{kind: hello, starting: starting, digests: l.own.digests, Basis: l.Basis}
}

// Restore notes a peer's claim that was learnt before a restart.
func (l *Ledger) Restore(peer string, c Claim) { l.learn(l.book(peer), c) }

// Forget drops the claims of a node that has left the cluster.
func (l *Ledger) Forget(peer string) {
	l.Receive(peer, Message{kind: hello})
	delete(l.peers, peer)
}

func (l *Ledger) book(peer string) *book {
	if l.peers[peer] == nil {
		l.peers[peer] = &book{}
	}
	return l.peers[peer]
}

// Receive takes a peer's message, and gives the answers to it.
func (l *Ledger) Receive(peer string, m Message) (answers []Message) {
	b := l.book(peer)
	switch m.kind {
	case add:
		for _, c := range m.claims {
			l.learn(b, c)
		}
	case drop:
		for _, c := range m.claims {
			l.unlearn(b, c)
		}
	case ask:
		return l.repeat(m.buckets)
	case hello:
		if m.starting {
			answers = append(answers, l.Hello(false))
		}
		if wanted := l.compare(b, m); wanted != 0 {
			answers = append(answers, Message{kind: ask, buckets: wanted})
		}
	}
	return answers
}

// HasAll reports whether a message that was received is a hello, by which all of the peer's claims are known.
func (l *Ledger) HasAll(peer string, m Message) bool {
	return m.kind == hello && m.digests == l.book(peer).digests
}

func (l *Ledger) repeat(wanted uint64) []Message {
	var claims []Claim
	for i, bucket := range l.own.claims {
		if wanted&(1<<i) != 0 {
			for c := range bucket {
				claims = append(claims, c)
			}
		}
	}
	end := l.Hello(false)
	end.buckets = wanted
	return append(batches(add, claims), end)
}

// compare drops what a hello shows to be stale, and gives the buckets to ask for.
func (l *Ledger) compare(b *book, m Message) (wanted uint64) {
	for i, digest := range m.digests {
		switch {
		case digest == b.digests[i]:
		case digest == 0:
			for c := range b.claims[i] {
				l.unlearn(b, c)
			}
		case m.buckets&(1<<i) != 0:
			l.dropUnconfirmed(b, i, digest)
		case m.buckets == 0:
			wanted |= 1 << i
			for c := range b.claims[i] {
				b.claims[i][c] = false
			}
		}
	}
	return wanted
}

// dropUnconfirmed follows the repeat of a bucket. If some of that was lost it drops nothing.
func (l *Ledger) dropUnconfirmed(b *book, bucket int, digest uint32) {
	var stale []Claim
	for c, confirmed := range b.claims[bucket] {
		if _, term := c.locate(); confirmed {
			digest -= term
		} else {
			stale = append(stale, c)
		}
	}
	if digest == 0 || l.count >= l.limit {
		for _, c := range stale {
			l.unlearn(b, c)
		}
	}
}

func comparePods(a, b Pod) int { return bytes.Compare(a[:], b[:]) }

func (l *Ledger) learn(b *book, c Claim) {
	if !b.add(c) {
		return
	}
	if l.count >= l.limit {
		b.remove(c)
		return
	}
	i, _ := slices.BinarySearchFunc(l.pods[c.Key], c.Pod, comparePods)
	l.pods[c.Key] = slices.Insert(l.pods[c.Key], i, c.Pod)
	l.count++
	l.changed(c.Key)
}

func (l *Ledger) unlearn(b *book, c Claim) {
	if !b.remove(c) {
		return
	}
	i := slices.Index(l.pods[c.Key], c.Pod)
	if l.pods[c.Key] = slices.Delete(l.pods[c.Key], i, i+1); len(l.pods[c.Key]) == 0 {
		delete(l.pods, c.Key)
	}
	l.count--
	l.changed(c.Key)
}
