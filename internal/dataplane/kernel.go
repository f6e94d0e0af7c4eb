package dataplane

import "github.com/lb-controller/lb-controller/pkg/ports"

// IPVSLinks are where kube-proxy and kube-router put Services' addresses, which are not the node's own.
var IPVSLinks = []string{"kube-ipvs0", "kube-dummy-if"}

var protocols = map[uint8]ports.Protocol{6: ports.TCP, 17: ports.UDP, 132: ports.SCTP}

// ProtocolOf names the protocol of a packet. It is empty for one that has no ports, which only ports.All takes.
func ProtocolOf(number uint8) ports.Protocol { return protocols[number] }

// ProtocolNumber is the reverse of ProtocolOf. It is 0 for ports.All.
func ProtocolNumber(protocol ports.Protocol) uint8 {
	for number, name := range protocols {
		if name == protocol {
			return number
		}
	}
	return 0
}
