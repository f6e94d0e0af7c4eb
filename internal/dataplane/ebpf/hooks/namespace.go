package hooks

import (
	"fmt"
	"runtime"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// namespace is a network namespace. tcx looks a link's index up in the calling thread's, which is
// another one when a process has several nodes, as tests do.
type namespace struct {
	handle netns.NsHandle
	// cookie is unique until the machine restarts, which also empties every bpffs.
	cookie uint64
}

func currentNamespace() (n namespace, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return n, err
	}
	defer unix.Close(fd)
	if n.cookie, err = unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE); err == nil {
		n.handle, err = threadNamespace()
	}
	if err != nil {
		return n, fmt.Errorf("identifying the network namespace: %w", err)
	}
	return n, nil
}

func threadNamespace() (netns.NsHandle, error) { return netns.GetFromPath("/proc/thread-self/ns/net") }

func (n namespace) close() { n.handle.Close() }

// do runs f in the namespace. It needs no privilege if the thread is there already.
func (n namespace) do(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := threadNamespace()
	if err != nil {
		return err
	}
	defer home.Close()
	if home.Equal(n.handle) {
		return f()
	}
	if err := netns.Set(n.handle); err != nil {
		return err
	}
	defer func() {
		if netns.Set(home) != nil {
			runtime.LockOSThread() // No other goroutine may get this thread.
		}
	}()
	return f()
}
