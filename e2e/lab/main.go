package lab

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

const (
	// lockFile keeps labs from running at once, since they would starve each other.
	lockFile = "/tmp/lb-controller-lab.lock"
	// stateDir is on the private /run, so it is in memory and vanishes with the lab.
	stateDir = "/run/lab"
	// binVar names a folder of commands that are built already.
	binVar = "LB_LAB_BIN"
)

// Main runs a package's scenarios. It builds lb-controller first, and any further commands, which
// are named as under cmd/.
func Main(m *testing.M, commands ...string) {
	if err := enter(commands); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// Run is Main for a program that is not a test. It calls scenario in the private namespaces, and exits.
func Run(scenario func(T), commands ...string) {
	t := &program{}
	if err := enter(commands); err != nil {
		t.Errorf("%v", err)
	} else {
		t.run(scenario)
	}
	if t.Failed() {
		os.Exit(1)
	}
	os.Exit(0)
}

// Scoped calls scenario with a T of its own, whose clean-up runs before Scoped returns. It lets a
// program build one lab after another; a test would use t.Run.
func Scoped(t T, scenario func(T)) {
	inner := &program{}
	inner.run(scenario)
	if inner.Failed() {
		t.Fatalf("the scenario failed")
	}
}

// enter builds the commands, while the network is still there, and moves to private namespaces.
func enter(commands []string) error {
	if !testenv.Inside() && os.Geteuid() == 0 && os.Getenv(binVar) == "" {
		for _, name := range append(commands, "lb-controller") {
			build := exec.Command("go", "build", "-buildvcs=false", "-o", Command(name), "./cmd/"+name)
			build.Dir = Root()
			if out, err := build.CombinedOutput(); err != nil {
				return fmt.Errorf("building %s: %w\n%s", name, err, out)
			}
		}
	}
	_ = testenv.Isolate() // require reports it.
	return nil
}

// Root is the top of the source tree.
func Root() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

// Command is the path of a command that Main built.
func Command(name string) string {
	return filepath.Join(cmp.Or(os.Getenv(binVar), filepath.Join(Root(), "bin", "lab")), name)
}

// Binary is the path of lb-controller.
func Binary() string { return Command("lb-controller") }

func require(t T, options Options) {
	t.Helper()
	programs := slices.Concat([]string{"etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "nft", "nsenter"},
		options.Router.programs(), options.Programs)
	if options.Proxy != NoProxy {
		programs = append(programs, "kube-proxy", "iptables")
	}
	err := testenv.Isolated()
	for _, name := range programs {
		if err == nil {
			_, err = testenv.Find(name)
		}
	}
	if err == nil {
		return
	}
	if test, ok := t.(testing.TB); ok {
		testenv.Unavailable(test, err)
	}
	t.Fatalf("%v", err)
}

// takeLock returns once no other lab runs. The lock goes with the process.
func takeLock(t T) error {
	fd, err := unix.Open(lockFile, unix.O_CREAT|unix.O_RDONLY|unix.O_CLOEXEC, 0o644)
	if errors.Is(err, unix.EACCES) { // Another user's file in a sticky folder.
		fd, err = unix.Open(lockFile, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return fmt.Errorf("opening %s: %w", lockFile, err)
	}
	if unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil {
		return nil
	}
	t.Logf("waiting for another lab to release %s", lockFile)
	for {
		if err := unix.Flock(fd, unix.LOCK_EX); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// raisePriority, where it is allowed, keeps a compiler next door from looking like a dead node.
func raisePriority() {
	const nice = -10
	_ = os.WriteFile("/proc/self/autogroup", []byte(strconv.Itoa(nice)), 0)
	_ = unix.Setpriority(unix.PRIO_PGRP, 0, nice)
}

// dependOnSources lists the folders that the binary is built from. go test notes that, and so
// does not reuse a result once they have changed.
func dependOnSources() {
	for _, dir := range []string{"api", "cmd", "deploy", "internal", "pkg"} {
		_ = filepath.WalkDir(filepath.Join(Root(), dir), func(string, fs.DirEntry, error) error { return nil })
	}
}

// program is a T outside a test.
type program struct {
	failed   bool
	cleanups []func()
}

func (p *program) Helper()          {}
func (p *program) Failed() bool     { return p.failed }
func (p *program) Cleanup(f func()) { p.cleanups = append(p.cleanups, f) }

func (p *program) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (p *program) Errorf(format string, args ...any) {
	p.failed = true
	p.Logf(format, args...)
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}

func (p *program) run(scenario func(T)) {
	untilExit(func() { scenario(p) })
	for _, cleanup := range slices.Backward(p.cleanups) {
		untilExit(cleanup)
	}
}

// untilExit calls f, and returns even if f calls runtime.Goexit.
func untilExit(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}
