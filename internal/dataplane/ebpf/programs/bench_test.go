package programs

import (
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// BenchmarkPacket reports the median time that a program takes over one packet of a ranged Service, by the kernel's clock.
func BenchmarkPacket(b *testing.B) {
	n := newNode(b, families[0])
	n.set.Affinity = uint64(time.Hour)
	n.serve(n.pod)
	n.listen(n.service, udp, 16384, 32767, 16384, 0)
	media := n.request(udp, 1000).toward(at(n.service, 20000)).sized(188)
	answer := media.reply().sentFrom(at(n.pod, 20000))
	measure := func(name string, program *ebpf.Program, next func(i int) packet) {
		b.Run(name, func(b *testing.B) {
			var took []time.Duration
			for b.Loop() {
				_, elapsed, err := program.Benchmark(next(len(took)).frame(routerMAC, [6]byte{}), 1, nil)
				must(b, err)
				took = append(took, elapsed)
			}
			slices.Sort(took)
			b.ReportMetric(float64(took[len(took)/2]), "ns/op")
		})
	}
	always := func(p packet) func(int) packet { return func(int) packet { return p } }
	newFlow := func(i int) packet { return media.sentFrom(at(n.client, uint16(2000+i%60000))) }

	measure("other/in", n.LbcIn, always(media.toward(at(n.self, 53))))
	measure("other/out", n.LbcOut, always(answer.sentFrom(at(n.self, 53))))
	n.run(n.LbcIn, media)
	measure("local/out", n.LbcOut, always(answer))
	measure("local/in", n.LbcIn, always(media))
	measure("local/new", n.LbcIn, newFlow)
	n.client = netip.MustParseAddr("203.0.113.6")
	n.choose(n.neighbourPod)
	measure("steered/in", n.LbcIn, always(media.sentFrom(at(n.client, 1000))))
	measure("steered/new", n.LbcIn, newFlow)
}

// BenchmarkCountingCost reports what a packet's counters take, against a program whose calls for them are cut out.
func BenchmarkCountingCost(b *testing.B) {
	n := newNode(b, families[0])
	n.serve(n.pod)
	n.listen(n.service, udp, 16384, 32767, 16384, 0)
	media := n.request(udp, 1000).toward(at(n.service, 20000)).sized(188)
	n.run(n.LbcIn, media)

	spec, err := Spec()
	must(b, err)
	instructions, forCounters := spec.Programs["lbc_in"].Instructions, false
	for i, instruction := range instructions {
		if forCounters = forCounters || instruction.Reference() == "traffic"; forCounters && instruction.IsBuiltinCall() {
			instructions[i], forCounters = asm.Mov.Imm(asm.R0, 0).WithMetadata(instruction.Metadata), false
		}
	}
	shared := map[string]*ebpf.Map{}
	for field, value := range reflect.ValueOf(n.bpfMaps).Fields() {
		name, m := field.Tag.Get("ebpf"), value.Interface().(*ebpf.Map)
		shared[name], spec.Maps[name].MaxEntries = m, m.MaxEntries()
	}
	var uncounting bpfPrograms
	must(b, spec.LoadAndAssign(&uncounting, &ebpf.CollectionOptions{MapReplacements: shared}))
	defer uncounting.Close()

	var differences []time.Duration
	took := func(program *ebpf.Program) time.Duration {
		_, elapsed, err := program.Benchmark(media.frame(routerMAC, [6]byte{}), 1, nil)
		must(b, err)
		return elapsed
	}
	for b.Loop() {
		differences = append(differences, took(n.LbcIn)-took(uncounting.LbcIn))
	}
	slices.Sort(differences)
	b.ReportMetric(float64(differences[len(differences)/2]), "ns/op")
}
