package layer2

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
)

var (
	vip4, vip6       = netip.MustParseAddr("192.0.2.200"), netip.MustParseAddr("2001:db8::200")
	client4, client6 = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")
	clientMAC        = MAC{2, 0, 0, 0, 0, 1}
	frameMAC         = MAC{2, 0, 0, 0, 0, 2}
)

func arpRequest() []byte { return arpPacket(arp.OperationRequest, clientMAC, client4, MAC{}, vip4) }

func solicitation(from netip.Addr, options ...ndp.Option) []byte {
	body, err := ndp.MarshalMessage(&ndp.NeighborSolicitation{TargetAddress: vip6, Options: options})
	if err != nil {
		panic(err)
	}
	return ndpPacket(from, solicitedNode(vip6), body)
}

func fullSolicitation() []byte {
	return solicitation(client6, &ndp.LinkLayerAddress{Direction: ndp.Source, Addr: clientMAC[:]})
}

func with(packet []byte, offset int, values ...byte) []byte {
	copy(packet[offset:], values)
	return packet
}

// resummed mends the checksum, so that a later check is the one to refuse the packet.
func resummed(packet []byte) []byte {
	if len(packet) >= ipv6HeaderLen+4 {
		binary.BigEndian.PutUint16(packet[ipv6HeaderLen+2:], icmpv6Checksum(with(packet, ipv6HeaderLen+2, 0, 0)))
	}
	return packet
}

func TestParse(t *testing.T) {
	unspecified := netip.IPv6Unspecified()
	for _, test := range []struct {
		name   string
		parse  func([]byte, MAC) (heard, bool)
		packet []byte
		// want is zero for a malformed packet.
		want heard
	}{
		{"ARP request", parseARP, arpRequest(), heard{asked: vip4, claimed: client4, ip: client4, mac: clientMAC}},
		{"ARP padded", parseARP, append(arpRequest(), make([]byte, 18)...), heard{asked: vip4, claimed: client4, ip: client4, mac: clientMAC}},
		{"ARP gratuitous request", parseARP, announcement(vip4, clientMAC, false).payload, heard{claimed: vip4, ip: vip4, mac: clientMAC}},
		{"ARP gratuitous reply", parseARP, announcement(vip4, clientMAC, true).payload, heard{claimed: vip4, ip: vip4, mac: clientMAC}},
		{"ARP empty", parseARP, nil, heard{}},
		{"ARP cut short", parseARP, arpRequest()[:27], heard{}},
		{"ARP other hardware", parseARP, with(arpRequest(), 1, 32), heard{}},
		{"ARP other protocol", parseARP, with(arpRequest(), 2, 0x86, 0xdd), heard{}},
		{"ARP short MAC", parseARP, with(arpRequest(), 4, 2), heard{}},
		{"ARP long address", parseARP, append(with(arpRequest(), 5, 16), make([]byte, 24)...), heard{}},
		{"ARP other operation", parseARP, with(arpRequest(), 7, 3), heard{}},
		{"ARP from broadcast", parseARP, with(arpRequest(), 8, broadcast[:]...), heard{}},

		{"NDP solicitation", parseNDP, fullSolicitation(), heard{asked: vip6, ip: client6, mac: clientMAC}},
		{"NDP with no option", parseNDP, solicitation(client6), heard{asked: vip6, ip: client6, mac: frameMAC}},
		{"NDP probe for duplicates", parseNDP, solicitation(unspecified), heard{asked: vip6, ip: unspecified, mac: frameMAC}},
		{"NDP advertisement", parseNDP, announcement(vip6, clientMAC, false).payload, heard{claimed: vip6, ip: vip6, mac: clientMAC}},
		{"NDP empty", parseNDP, nil, heard{}},
		{"NDP cut short", parseNDP, fullSolicitation()[:60], heard{}},
		{"NDP through a router", parseNDP, with(fullSolicitation(), 7, 254), heard{}},
		{"NDP wrong checksum", parseNDP, with(fullSolicitation(), 42, 1, 1), heard{}},
		{"NDP other code", parseNDP, resummed(with(fullSolicitation(), 41, 1)), heard{}},
		{"NDP option of no length", parseNDP, resummed(with(fullSolicitation(), 65, 0)), heard{}},
		{"NDP option past the end", parseNDP, resummed(with(fullSolicitation(), 65, 9)), heard{}},
		{"NDP multicast target", parseNDP, resummed(with(fullSolicitation(), 48, 0xff)), heard{}},
		{"NDP multicast source", parseNDP, resummed(with(fullSolicitation(), 8, 0xff)), heard{}},
	} {
		got, ok := test.parse(test.packet, frameMAC)
		if ok != (test.want != heard{}) || ok && got != test.want {
			t.Errorf("%s: got %+v, %t; want %+v", test.name, got, ok, test.want)
		}
	}
}

// Whatever is taken for a question must get an answer that parses.
func FuzzParse(f *testing.F) {
	f.Add(arpRequest())
	f.Add(fullSolicitation())
	f.Add(solicitation(client6, &ndp.RawOption{Type: 31, Length: 2, Value: make([]byte, 14)}))
	f.Fuzz(func(t *testing.T, packet []byte) {
		check := func(parse func([]byte, MAC) (heard, bool), packet []byte) {
			if question, ok := parse(packet, frameMAC); ok && question.asked.IsValid() {
				if got, ok := parse(answer(question, clientMAC).payload, clientMAC); !ok || got.claimed != question.asked || got.mac != clientMAC {
					t.Errorf("the answer to %+v reads %+v, %t", question, got, ok)
				}
			}
		}
		check(parseARP, packet)
		check(parseNDP, resummed(bytes.Clone(packet)))
	})
}
