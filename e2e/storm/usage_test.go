package storm_test

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

type usage struct{ goroutines, heapBytes float64 }

// metric reads a series that has no labels, or gives -1.
func (s *storm) metric(ns *testenv.Namespace, port int, name string) float64 {
	text, _ := lab.HTTPGet(ns, port, "/metrics") // A process that is starting has none yet.
	_, rest, _ := strings.Cut(text, "\n"+name+" ")
	line, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.ParseFloat(cmp.Or(line, "-1"), 64)
	return value
}

// usageIsLevel compares every process with the largest of its kind at the first check.
func (s *storm) usageIsLevel(snapshot) error {
	measured := map[string]usage{}
	measure := func(kind string, ns *testenv.Namespace, port int) {
		most := measured[kind]
		measured[kind] = usage{
			max(most.goroutines, s.metric(ns, port, "go_goroutines")), max(most.heapBytes, s.metric(ns, port, "go_memstats_next_gc_bytes")),
		}
	}
	for _, port := range s.controllers {
		measure("controller", s.Control, port)
	}
	for _, node := range s.Nodes {
		measure("speaker", node.Namespace, 7957)
	}
	for kind, now := range measured {
		if now.goroutines == 0 || now.heapBytes == 0 {
			return fmt.Errorf("no %s reports its usage: %+v", kind, now)
		}
	}
	if len(s.usage) == 0 {
		s.usage = measured
	}
	for kind, now := range measured {
		if first := s.usage[kind]; now.goroutines > first.goroutines+20 || now.heapBytes > first.heapBytes+16<<20 {
			return fmt.Errorf("a %s has grown from %+v to %+v", kind, first, now)
		}
	}
	return nil
}
