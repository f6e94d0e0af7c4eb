package kind

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netns"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

// The addresses of the outside host, on the network that cluster.sh makes.
const (
	outside4 = "192.0.2.200"
	outside6 = "2001:db8:1::200"
)

// outside is a host on the nodes' LAN that is not part of the cluster: the client, and the router.
type outside struct{ netns string }

// newOutside starts a container only to have its network namespace.
func newOutside(t *testing.T, network, imageArchive string) outside {
	loaded := strings.Fields(run(t, "docker", "load", "-q", "-i", imageArchive))
	id := run(t, "docker", "run", "-d", "--network", network, "--ip", outside4, "--ip6", outside6, loaded[len(loaded)-1])
	t.Cleanup(func() { run(t, "docker", "rm", "-f", id) })
	return outside{"/proc/" + run(t, "docker", "inspect", "-f", "{{.State.Pid}}", id) + "/ns/net"}
}

func (o outside) ip(t *testing.T, args ...string) string {
	t.Helper()
	return run(t, "nsenter", append([]string{"--net=" + o.netns, "ip"}, args...)...)
}

// startRouter runs BIRD until the test ends.
func (o outside) startRouter(t *testing.T) {
	dir := t.TempDir()
	cmd := exec.Command("nsenter", "--net="+o.netns, "bird", "-f", "-c", "testdata/bird.conf", "-s", filepath.Join(dir, "socket"))
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

func (o outside) dial(protocol, address string, port int) (conn net.Conn, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// Never unlocked: the thread ends with the goroutine, rather than go back to the pool.
		runtime.LockOSThread()
		var handle netns.NsHandle
		if handle, err = netns.GetFromPath(o.netns); err != nil {
			return
		}
		defer handle.Close()
		if err = netns.Set(handle); err == nil {
			conn, err = net.DialTimeout(protocol, net.JoinHostPort(address, strconv.Itoa(port)), 2*time.Second)
		}
	}()
	<-done
	return conn, err
}

// answer is what the echo program says.
type answer struct {
	pod, client, port string
	env               []string
}

// exchange asks once. A UDP socket is connected, so it takes an answer only from the address and port asked.
func exchange(conn net.Conn, timeout time.Duration) (answer, error) {
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := conn.Write([]byte("?\n")); err != nil {
		return answer{}, err
	}
	line, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return answer{}, err
	}
	words := strings.Fields(line)
	if len(words) < 3 {
		return answer{}, fmt.Errorf("%s answered %q", conn.RemoteAddr(), line)
	}
	return answer{words[0], words[1], words[2], words[3:]}, nil
}

func (o outside) ask(protocol, address string, port int) (answer, error) {
	conn, err := o.dial(protocol, address, port)
	if err != nil {
		return answer{}, err
	}
	defer conn.Close()
	return exchange(conn, 2*time.Second)
}

// await asks until there is an answer.
func (o outside) await(t *testing.T, protocol, address string, port int) (got answer) {
	t.Helper()
	testenv.Eventually(t, patience/3, func() (err error) {
		got, err = o.ask(protocol, address, port)
		return err
	})
	return got
}

func (o outside) mustBeSilent(t *testing.T, protocol, address string, port int) {
	t.Helper()
	if got, err := o.ask(protocol, address, port); err == nil {
		t.Errorf("%s %s port %d is not served, but %s answered", protocol, address, port, got.pod)
	}
}

// converse keeps one connection busy until the returned function is called. The same pod must answer every time.
func (o outside) converse(t *testing.T, protocol, address string, port int) (stop func()) {
	t.Helper()
	conn, err := o.dial(protocol, address, port)
	if err != nil {
		t.Fatal(err)
	}
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		defer conn.Close()
		pod := ""
		for count := 0; ; count++ {
			got, err := exchange(conn, 10*time.Second)
			if err != nil || pod != "" && got.pod != pod {
				t.Errorf("%s %s broke at %s, after %d answers from %s: %v %s",
					protocol, conn.RemoteAddr(), time.Now().Format(time.TimeOnly), count, pod, err, got.pod)
				return
			}
			pod = got.pod
			select {
			case <-quit:
				t.Logf("%s %s: %d answers, none lost", protocol, conn.RemoteAddr(), count+1)
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	}()
	return func() {
		close(quit)
		<-done
	}
}
