package liveness

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

// maxInbox bounds the receipts that wait for a loop that is stuck. Their senders report for themselves.
const maxInbox = 4096

// SendReceipts sends each once, to the node that it names.
func (m *Monitor) SendReceipts(receipts []gossip.Receipt) {
	for _, r := range receipts {
		m.do(func(d *detector) {
			if p := d.byName[r.Node]; p != nil {
				d.net.send(p.address, message{kind: receipt, from: d.name, to: r.Node, about: r.LoadBalancer, uid: string(r.UID), stamp: uint64(r.Generation)})
			}
		})
	}
}

// Receipts returns those that have come since the last call. Each names its sender.
func (m *Monitor) Receipts() (received []gossip.Receipt) {
	m.mu.Lock()
	defer m.mu.Unlock()
	received, m.inbox = m.inbox, nil
	return received
}

// keep takes a receipt for this node. A replay says only what was once true of that generation. The caller holds the lock.
func (m *Monitor) keep(r message) {
	if r.to == m.options.Node && m.detector.byName[r.from] != nil && len(m.inbox) < maxInbox {
		m.inbox = append(m.inbox, gossip.Receipt{Node: r.from, LoadBalancer: r.about, UID: types.UID(r.uid), Generation: int64(r.stamp)})
		m.options.Wake.Signal()
	}
}
