// Package ports holds port ranges, sets of them, and the grammar of the
// lb-controller.dev/ports annotation.
package ports

import (
	"fmt"
	"strconv"
	"strings"
)

// Protocol is a transport protocol, spelled as in Kubernetes.
type Protocol string

// The protocols. All is the whole address: every port, ICMP and the other IP protocols.
const (
	TCP  Protocol = "TCP"
	UDP  Protocol = "UDP"
	SCTP Protocol = "SCTP"
	All  Protocol = "ALL"
)

// Range is the ports from First to Last, both included.
type Range struct{ First, Last uint16 }

// Len is the number of ports.
func (r Range) Len() int { return int(r.Last) - int(r.First) + 1 }

// Contains reports whether port is in the range.
func (r Range) Contains(port uint16) bool { return r.First <= port && port <= r.Last }

// String gives "5060" or "16384-32767".
func (r Range) String() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// Span is a range of one protocol. With All, the range is 1-65535.
type Span struct {
	Protocol Protocol
	Range
}

// String gives the annotation's spelling: "16384-32767/udp" or "all".
func (s Span) String() string {
	if s.Protocol == All {
		return "all"
	}
	return s.Range.String() + "/" + strings.ToLower(string(s.Protocol))
}
