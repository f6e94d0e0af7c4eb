package ebpf

import (
	"encoding/binary"
	"errors"

	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/owners"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

// An owners.Key is laid out here, and not as in the maps, since speakers of two releases exchange it.
// Its last byte tells a flow from a client.
const (
	kindAt     = len(owners.Key{}) - 1
	clientKind = 1
)

func flowName(key programs.FlowKey) (name owners.Key) {
	copy(name[:], key.Remote[:])
	copy(name[16:], key.Local[:])
	binary.BigEndian.PutUint16(name[32:], key.RemotePort)
	binary.BigEndian.PutUint16(name[34:], key.LocalPort)
	name[36] = key.Protocol
	return name
}

func clientName(key programs.ClientKey) (name owners.Key) {
	copy(name[:], key.Client[:])
	binary.BigEndian.PutUint64(name[16:], key.Service)
	name[kindAt] = clientKind
	return name
}

// writeNotice tells the programs which pod the other nodes claim a flow or client for.
func (k *kernel) writeNotice(name owners.Key, ledger *owners.Ledger) error {
	if name[kindAt] == clientKind {
		return putNotice(k, "client_notices", &programs.ClientKey{Client: [16]byte(name[:]), Service: binary.BigEndian.Uint64(name[16:])}, name, ledger)
	}
	return putNotice(k, "flow_notices", &programs.FlowKey{
		Remote: [16]byte(name[:]), Local: [16]byte(name[16:]), Protocol: name[36], Side: programs.SideOuter,
		RemotePort: binary.BigEndian.Uint16(name[32:]), LocalPort: binary.BigEndian.Uint16(name[34:]),
	}, name, ledger)
}

func putNotice[K any](k *kernel, mapName string, key *K, name owners.Key, ledger *owners.Ledger) error {
	if pod, claimed := ledger.Owner(name); claimed {
		return k.maps[mapName].Put(key, &pod)
	}
	return deleteKey(k.maps[mapName], key)
}

// restoreNotices reads what the previous speaker had been told, since a peer may be silent just now.
func (b *Backend) restoreNotices(k *kernel, ledger *owners.Ledger) error {
	var nodeOf map[[16]byte]string
	restore := func(name owners.Key, pod [16]byte) {
		if nodeOf == nil {
			nodeOf = k.nodesOfPods()
		}
		if node := nodeOf[pod]; node != "" && node != b.state.Cluster.Node {
			ledger.Restore(node, owners.Claim{Key: name, Pod: pod})
		} else {
			_ = k.writeNotice(name, ledger) // It only takes room: the programs ignore a pod that is in no set.
		}
	}
	return errors.Join(
		scan(b, k, "flow_notices", func(key *programs.FlowKey, pod *[16]byte) { restore(flowName(*key), *pod) }),
		scan(b, k, "client_notices", func(key *programs.ClientKey, pod *[16]byte) { restore(clientName(*key), *pod) }))
}

func (c *config) nodesOfPods() map[[16]byte]string {
	nodes := map[[16]byte]string{}
	for _, s := range c.services {
		for _, set := range s.sets {
			for _, e := range set.all.Endpoints {
				nodes[e.IP.As16()] = e.Node
			}
		}
	}
	return nodes
}
