package programs

import (
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

// The verifier is stricter without CAP_PERFMON, which the speaker does not have.
func TestLoadsWithTwoCapabilities(t *testing.T) {
	testenv.Require(t)
	spec, err := Spec()
	if err != nil {
		t.Fatal(err)
	}
	// The thread ends with the test, since it stays locked.
	runtime.LockOSThread()
	var capabilities [2]unix.CapUserData
	for _, c := range []int{unix.CAP_BPF, unix.CAP_NET_ADMIN} {
		capabilities[c/32].Effective |= 1 << (c % 32)
		capabilities[c/32].Permitted |= 1 << (c % 32)
	}
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]); err != nil {
		t.Fatal(err)
	}
	var objects Objects
	started := time.Now()
	if err := spec.LoadAndAssign(&objects, nil); err != nil {
		if refusal, ok := errors.AsType[*ebpf.VerifierError](err); ok {
			t.Logf("%-40v", refusal)
		}
		t.Fatal(err)
	}
	defer objects.Close()
	t.Logf("loaded in %v", time.Since(started))
}

// docs/performance.md gives this figure.
func TestEmptyMapsTakeLittleMemory(t *testing.T) {
	testenv.Require(t)
	spec, err := Spec()
	must(t, err)
	sizes, total := map[string]uint64{}, uint64(0)
	for name, mapSpec := range spec.Maps {
		m, err := ebpf.NewMap(mapSpec)
		must(t, err)
		info, err := m.Info()
		must(t, errors.Join(err, m.Close()))
		sizes[name], _ = info.Memlock()
		total += sizes[name]
	}
	if sizes["listeners"] > 1<<20 {
		t.Skip("before Linux 6.4 the kernel gives only the size of a full map")
	}
	if total > 34<<20 {
		t.Errorf("the maps take %d bytes: %v", total, sizes)
	}
}
