package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// writes counts what the controller and all speakers write, Leases aside.
func writes(t lab.T, nodes int) {
	// Two cores cannot carry the gossip of 100 speakers at its usual rate, nor their start all at once.
	l := startLab(t, ours{}, lab.Options{Nodes: nodes, Proxy: lab.NoProxy, SpeakerArgs: []string{"--failover-time=10s"}})
	l.Apply(announceByARP)
	l.AddPod("sip-0", l.Nodes[1])
	for batch := range slices.Chunk(processes(l), 10) {
		for _, process := range batch {
			process.Start()
		}
		l.WaitOurs()
	}
	count := func(spell time.Duration, do func()) lab.Writes {
		recorded := l.RecordWrites()
		do()
		time.Sleep(spell)
		return append(recorded().By("controller"), recorded().By("speaker")...).Except("leases")
	}
	waitUntil(t, "the speakers have reported", 0, func() bool { return len(count(3*time.Second, func() {})) == 0 })

	var samples []float64
	for i := range *runs {
		samples = append(samples, float64(len(count(2*time.Second, func() {
			must(t, create(l, mixedService(numbered(i), "sip")))
			l.WaitReady(numbered(i))
		}))))
	}
	subject := fmt.Sprint(nodes, " nodes")
	record("API writes for a new Service", subject, "writes", samples...)
	record("API writes in 20 s at rest, Leases aside", subject, "writes", float64(len(count(20*time.Second, func() {}))))
	// Long enough for the dead node's Lease to expire.
	record("Services rewritten by a failover", subject, "writes", float64(len(count(40*time.Second, l.Nodes[0].Unplug).To("services"))))
}
