package testenv

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netns"
)

// T is the part of testing.TB that the helpers use, so that plain programs can use them too.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Namespace is a network namespace.
type Namespace struct {
	// Name is unique in this process, and is what `ip netns` knows it by.
	Name string
}

var namespaces atomic.Int64

// NewNamespace makes a namespace that lasts until the test ends. Its loopback interface is up, and
// its IPv6 addresses skip duplicate detection, so they work at once.
func NewNamespace(t T, name string) *Namespace {
	t.Helper()
	if err := Isolated(); err != nil {
		t.Fatalf("%v", err)
	}
	n := &Namespace{Name: fmt.Sprintf("%s-%d", name, namespaces.Add(1))}
	if out, err := command("ip", "netns", "add", n.Name).CombinedOutput(); err != nil {
		t.Fatalf("making namespace %s: %v: %s", n.Name, err, out)
	}
	t.Cleanup(n.Close)
	n.Sysctl(t, "net.ipv6.conf.all.accept_dad=0", "net.ipv6.conf.default.accept_dad=0")
	n.IP(t, "link set lo up")
	return n
}

// Close removes the namespace's name. The kernel frees it with its last process and socket.
func (n *Namespace) Close() { _ = netns.DeleteNamed(n.Name) }

// Path is the file that stands for the namespace, for libraries that take a descriptor.
func (n *Namespace) Path() string { return filepath.Join("/run/netns", n.Name) }

// Do runs f on a thread in the namespace. Sockets that f opens stay there; goroutines that it
// starts do not. f runs on its own goroutine, so it must return errors rather than call t.Fatal.
func (n *Namespace) Do(f func() error) error {
	done := make(chan error, 1)
	go func() { done <- n.onThisThread(f) }()
	return <-done
}

func (n *Namespace) onThisThread(f func() error) error {
	target, err := netns.GetFromPath(n.Path())
	if err != nil {
		return fmt.Errorf("namespace %s: %w", n.Name, err)
	}
	defer target.Close()
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	if err := netns.Set(target); err != nil {
		return fmt.Errorf("entering namespace %s: %w", n.Name, err)
	}
	err = f()
	// A thread that cannot go home stays locked, and so ends with this goroutine.
	if netns.Set(home) == nil {
		runtime.UnlockOSThread()
	}
	return err
}

// Listen is net.Listen in the namespace.
func (n *Namespace) Listen(network, address string) (l net.Listener, err error) {
	err = n.Do(func() error {
		l, err = net.Listen(network, address)
		return err
	})
	return l, err
}

// ListenPacket is net.ListenPacket in the namespace.
func (n *Namespace) ListenPacket(network, address string) (c net.PacketConn, err error) {
	err = n.Do(func() error {
		c, err = net.ListenPacket(network, address)
		return err
	})
	return c, err
}

// DialContext dials a numeric address from the namespace, and gives up after ten seconds at most.
func (n *Namespace) DialContext(ctx context.Context, network, address string) (c net.Conn, err error) {
	err = n.Do(func() error {
		c, err = (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, network, address)
		return err
	})
	return c, err
}

// Command prepares a program, looked up by Find, to run in the namespace. The process that it
// starts is the program itself, so signals reach it.
func (n *Namespace) Command(program string, args ...string) *exec.Cmd {
	inner := command(program, args...)
	if inner.Err != nil {
		return inner
	}
	return command("nsenter", append([]string{"--net=" + n.Path(), inner.Path}, args...)...)
}

// Run runs a program to its end and returns what it printed. It ends the test if the program fails.
func (n *Namespace) Run(t T, program string, args ...string) string {
	t.Helper()
	return n.RunInput(t, "", program, args...)
}

// RunInput is Run with a standard input.
func (n *Namespace) RunInput(t T, input, program string, args ...string) string {
	t.Helper()
	cmd := n.Command(program, args...)
	cmd.Stdin = strings.NewReader(input)
	// Apart, or a program's closing remark lands in the middle of a line of its buffered output.
	var remarks bytes.Buffer
	cmd.Stderr = &remarks
	out, err := cmd.Output()
	if out = append(out, remarks.Bytes()...); err != nil {
		t.Fatalf("in %s: %s %s: %v\n%s\n%s", n.Name, program, strings.Join(args, " "), err, out, input)
	}
	return string(out)
}

// IP runs commands of ip(8), such as "addr add 192.0.2.1/24 dev eth0", in one process. The
// addresses that they add can be used when it returns.
func (n *Namespace) IP(t T, commands ...string) {
	t.Helper()
	batch := strings.Join(commands, "\n") + "\n"
	n.RunInput(t, batch, "ip", "-batch", "-")
	if strings.Contains(batch, "addr add") {
		Eventually(t, 10*time.Second, func() error { return n.Do(noTentativeAddress) })
	}
}

// Sysctl applies settings such as "net.ipv4.ip_forward=1". Only those under net. are taken, since
// the others would change the whole machine.
func (n *Namespace) Sysctl(t T, settings ...string) {
	t.Helper()
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		if !strings.HasPrefix(key, "net.") {
			t.Fatalf("sysctl %s is not a namespace's own", key)
		}
		path := "/proc/sys/" + strings.ReplaceAll(key, ".", "/")
		if err := n.Do(func() error { return os.WriteFile(path, []byte(value), 0o600) }); err != nil {
			t.Fatalf("in %s: sysctl %s: %v", n.Name, setting, err)
		}
	}
}

func command(program string, args ...string) *exec.Cmd {
	if filepath.IsAbs(program) {
		return exec.Command(program, args...)
	}
	path, err := Find(program)
	if err != nil {
		return &exec.Cmd{Path: program, Err: err}
	}
	return exec.Command(path, args...)
}
