package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// insideVar marks the copy of the program that runs in the new namespaces.
const insideVar = "LB_TEST_ISOLATED"

var errIsolation = errors.New("the test needs private namespaces: call testenv.Main from TestMain")

// Isolated returns nil inside the private namespaces, and otherwise why the program is not there.
func Isolated() error { return errIsolation }

// Inside reports whether this process is the copy that Isolate started, or a child of it.
func Inside() bool { return os.Getenv(insideVar) != "" }

// Isolate runs this program again in new network, mount and PID namespaces, and exits with that
// copy's status. In the copy it returns nil. The copy has only a loopback interface and an empty
// /run, and the kernel removes all that it started when it ends.
//
// It returns an error, in the first process, when the namespaces cannot be made.
func Isolate() error {
	switch {
	case !Inside():
		errIsolation = runCopy()
	case os.Getpid() == 1:
		errIsolation = furnish()
	default:
		errIsolation = nil // A helper process of the copy.
	}
	return errIsolation
}

func runCopy() error {
	if os.Geteuid() != 0 {
		return errors.New("network namespaces need root: run `make test`")
	}
	if _, err := Find("ip"); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), insideVar+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
		Setsid:     true, // A scheduling group of its own; signals are passed on below.
	}
	// The death signal follows the thread that forked, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot make namespaces (a container must be privileged): %w", err)
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT, unix.SIGHUP)
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s) // It may have just ended.
		}
	}()
	_ = cmd.Wait() // The exit code says it all.
	os.Exit(cmd.ProcessState.ExitCode())
	return nil
}

func furnish() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	for _, m := range []struct{ kind, path string }{{"proc", "/proc"}, {"tmpfs", "/run"}} {
		if err := unix.Mount(m.kind, m.path, m.kind, 0, ""); err != nil {
			return fmt.Errorf("mounting %s: %w", m.path, err)
		}
	}
	// Hides the machine's pinned eBPF objects, and keeps a test from adding to them.
	if err := unix.Mount("tmpfs", "/sys/fs/bpf", "tmpfs", 0, ""); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("mounting /sys/fs/bpf: %w", err)
	}
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(lo)
}
