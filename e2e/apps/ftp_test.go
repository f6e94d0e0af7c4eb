package apps

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

const ftpClients = 40

func TestPassiveFTP(t *testing.T) {
	l := lab.Start(t, lab.Options{Programs: []string{"vsftpd", "curl"}})
	l.Apply(lab.Layer2)
	addresses := expose(l, "ftp", "lb-controller.dev/ports: 50000-50999/tcp", "{port: 21}")
	serve(l, "ftp", startFTP(t, l, 0, addresses), startFTP(t, l, 1, addresses))

	var sessions []*session
	for _, address := range addresses {
		wantServedBy(t, download(t, l.Outside, address), "ftp-0", "ftp-1")
		for i := range ftpClients {
			sessions = append(sessions, startSession(t, l, l.Outside.From(i), address))
		}
	}

	// Every session is logged in now, and opens its last data connection after the third pod has come.
	serve(l, "ftp", startFTP(t, l, 2, addresses))
	together(t, len(sessions), func(i int) error { return sessions[i].finish() })
	for _, address := range addresses {
		wantServedBy(t, download(t, l.LAN, address), "ftp-0", "ftp-1", "ftp-2")
	}
}

func startFTP(t *testing.T, l *lab.Lab, ordinal int, addresses []netip.Addr) *lab.Pod {
	t.Helper()
	pod := server(l, fmt.Sprint("ftp-", ordinal), l.Nodes[ordinal])
	root := filepath.Dir(l.WriteFile(pod.Name+"/who", pod.Name))
	for _, address := range addresses {
		listen := fmt.Sprintf("listen=NO\nlisten_ipv6=YES\nlisten_address6=%s", pod.V6)
		if address.Is4() {
			listen = fmt.Sprintf("listen=YES\nlisten_address=%s\npasv_address=%s", pod.V4, address)
		}
		name := fmt.Sprint("vsftpd-", pod.AddrFor(address))
		l.Process(pod.Namespace, name, "vsftpd", l.WriteFile(name+".conf", fmt.Sprintf(`%s
anonymous_enable=YES
anon_root=%s
secure_chroot_dir=%[2]s
pasv_min_port=50000
pasv_max_port=50999
max_per_ip=0
seccomp_sandbox=NO
`, listen, root))).Start()
	}
	waitListening(t, l, pod, 21, len(addresses))
	return pod
}

// curlArgs make curl go where the server's PASV reply says, and never fall back to active mode.
func curlArgs(client lab.Client, address netip.Addr) []string {
	return []string{"-q", "--noproxy", "*", "-sS", "--fail-early", "--max-time", "120", "--connect-timeout", "20",
		"--interface", client.AddrFor(address).String(), "--disable-epsv", "--no-ftp-skip-pasv-ip"}
}

func whoURL(address netip.Addr) string {
	return fmt.Sprintf("ftp://%s/who", netip.AddrPortFrom(address, 21))
}

// download fetches the file from many addresses at once, and returns the pod that served each.
func download(t *testing.T, client lab.Client, address netip.Addr) []string {
	t.Helper()
	pods := make([]string, ftpClients)
	together(t, ftpClients, func(i int) (err error) {
		pods[i], err = output(client, "curl", append(curlArgs(client.From(i), address), whoURL(address))...)
		return err
	})
	return pods
}

func wantServedBy(t *testing.T, downloads []string, pods ...string) {
	t.Helper()
	served := map[string]int{}
	for _, pod := range downloads {
		served[pod]++
	}
	t.Logf("%d downloads: %v", len(downloads), served)
	for _, pod := range pods {
		if served[pod] == 0 || len(served) != len(pods) {
			t.Fatalf("the downloads came from %v; want %v", served, pods)
		}
	}
}

// session is three downloads on one control connection. curl writes the second to a pipe, and so
// stands still until that is read.
type session struct {
	dir  string
	done chan error
}

func startSession(t *testing.T, l *lab.Lab, client lab.Client, address netip.Addr) *session {
	t.Helper()
	first := l.WriteFile(client.AddrFor(address).String()+"/first", "")
	s := &session{dir: filepath.Dir(first), done: make(chan error, 1)}
	if err := syscall.Mkfifo(filepath.Join(s.dir, "pipe"), 0o600); err != nil {
		t.Fatal(err)
	}
	args := append(curlArgs(client, address), "--write-out", "/%{num_connects} ")
	for _, file := range []string{"first", "pipe", "last"} {
		args = append(args, whoURL(address), "-o", filepath.Join(s.dir, file))
	}
	go func() {
		out, err := output(client, "curl", args...)
		// curl would hide a failure by logging in again, which shows as a second connection.
		if err == nil && !strings.HasSuffix(out, "/1 ") {
			err = fmt.Errorf("the last download of %s needed a new control connection: %s", s.dir, out)
		}
		s.done <- err
	}()
	l.Eventually(func() error {
		if content, _ := os.ReadFile(first); len(content) == 0 {
			return fmt.Errorf("%s has not arrived", first)
		}
		return nil
	})
	return s
}

func (s *session) finish() error {
	// Opened for writing too, so that this does not block if curl has gone.
	pipe, err := os.OpenFile(filepath.Join(s.dir, "pipe"), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer pipe.Close()
	if err := <-s.done; err != nil {
		return err
	}
	first, _ := os.ReadFile(filepath.Join(s.dir, "first"))
	last, _ := os.ReadFile(filepath.Join(s.dir, "last"))
	if string(first) != string(last) {
		return fmt.Errorf("%s went from %q to %q", s.dir, first, last)
	}
	return nil
}
