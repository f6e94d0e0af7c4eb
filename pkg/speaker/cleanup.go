package speaker

import "github.com/lb-controller/lb-controller/pkg/speaker/internal/forward"

// Cleanup removes what a speaker left in this node's kernel: its nftables tables, and the conntrack
// entries that they translated. A speaker that is still running puts the tables back.
func Cleanup() error { return forward.Cleanup() }
