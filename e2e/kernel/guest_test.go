package kernel

import (
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// guest is a lab node that runs on another kernel. The node's namespace becomes its surroundings:
//
//	LAN ── bridge ──┬─ eth0 ─┬─ bond1 ── the guest ── cni0, eth2 ── the node's pods
//	                ├─ eth1 ─┘
//	                └─ eth3, in the guest's namespace "client"
//
// Its root is this machine's, read-only, so it runs the same programs.
type guest struct {
	*lab.Node
	t     *testing.T
	l     *lab.Lab
	agent *rpc.Client
}

// slowly is how long the guest may take over anything, since it is emulated.
const slowly = 2 * time.Minute

// agentVar tells the test program that it runs in the guest.
const agentVar = "LB_GUEST_AGENT"

func kernelDir() string { return filepath.Join(testenv.CacheDir(), "kernel") }

// initScript loads what it takes to reach this machine's files, where the other modules are.
const initScript = `#!/bin/busybox sh
export PATH=/bin:/sbin:/usr/bin:/usr/sbin
/bin/busybox --install -s /bin
mkdir /host /sbin /lib /proc
mount -t proc proc /proc
for module in /modules/*; do insmod $module; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
ln -s /host%[1]s/lib/modules /lib/modules
ln -s /bin/busybox /sbin/modprobe
modprobe -a crc32c_generic virtio_net virtio_console ip_vs br_netfilter
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t bpf bpf /host/sys/fs/bpf
mount -t devtmpfs dev /host/dev
mount -t tmpfs netns /host/run/netns
# In a child: the kernel shares this process's root, and runs modprobe in it.
(%[2]s=1 chroot /host %[3]s)
poweroff -f
`

func (g *guest) initramfs() string {
	self, err := os.Executable()
	must(g.t, err)
	must(g.t, os.Chmod(g.l.WriteFile("initramfs/init", fmt.Sprintf(initScript, kernelDir(), agentVar, self)), 0o755))
	pack := exec.Command("sh", "-ec", `
		mkdir bin modules
		cp "$0/bin/busybox" bin
		"$1" -d "$0" -S "$(ls "$0/lib/modules")" -a --show-depends virtio_pci 9pnet_virtio 9p |
			awk '$1 == "insmod" && !seen[$2]++ { printf "%s modules/%02d.ko\n", $2, NR }' | xargs -L1 cp
		find . | cpio --quiet -o -H newc >../initramfs.cpio`, kernelDir(), testenv.Program(g.t, "modprobe"))
	pack.Dir = filepath.Join(g.l.Dir, "initramfs")
	if out, err := pack.CombinedOutput(); err != nil {
		g.t.Fatalf("packing the initramfs: %v: %s", err, out)
	}
	return pack.Dir + ".cpio"
}

// boot makes a guest of the lab's first node, whose speaker must not have started.
func boot(t *testing.T, l *lab.Lab) *guest {
	g := &guest{Node: l.Nodes[0], t: t, l: l}
	g.surround()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(l.Dir, "agent")})
	must(t, err)
	defer listener.Close()
	args := []string{
		"-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio", "-accel", "tcg", "-cpu", "qemu64,+rdrand", "-m", "1024",
		"-kernel", filepath.Join(kernelDir(), "vmlinuz"), "-initrd", g.initramfs(), "-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests",
		"-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
		"-device", "virtio-serial-pci", "-chardev", "socket,id=agent,path=" + listener.Addr().String(), "-device", "virtserialport,chardev=agent",
	}
	for i, mac := range []string{g.MAC.String(), "02:00:00:00:00:01", "02:00:00:00:00:02", "02:00:00:00:00:03"} {
		args = append(args, "-netdev", fmt.Sprintf("tap,id=tap%d,ifname=tap%[1]d,script=no,downscript=no", i),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=tap%d,mac=%s,romfile=", i, mac))
	}
	qemu := l.Process(g.Namespace, "guest", "qemu-system-x86_64", args...)
	qemu.Start()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the guest's console:\n%s", qemu.Log())
		}
	})
	must(t, listener.SetDeadline(time.Now().Add(lab.Patience)))
	conn, err := listener.Accept()
	must(t, err)
	g.agent = rpc.NewClient(conn)
	t.Cleanup(func() { g.agent.Close() })
	// What is sent before the guest has opened the port would be lost.
	testenv.Eventually(t, slowly, func() error {
		if !qemu.Running() {
			t.Fatal("the guest has ended")
		}
		if !strings.Contains(qemu.Log(), agentReady) {
			return errors.New("the agent has not started")
		}
		return nil
	})
	g.configure()
	return g
}

func (g *guest) surround() {
	g.Run(g.t, "nft", "flush", "ruleset")
	if _, err := os.Stat("/proc/sys/net/bridge"); err == nil {
		g.Sysctl(g.t, "net.bridge.bridge-nf-call-iptables=0", "net.bridge.bridge-nf-call-ip6tables=0", "net.bridge.bridge-nf-call-arptables=0")
	}
	g.Sysctl(g.t, "net.ipv6.conf.eth0.disable_ipv6=1")
	commands := []string{
		"addr flush dev eth0", "link set eth0 address 02:00:00:00:00:ff",
		"link add lan up arp off type bridge mcast_snooping 0", "link set eth0 master lan",
	}
	for i := range 4 {
		commands = append(commands, fmt.Sprintf("tuntap add tap%d mode tap", i), fmt.Sprintf("link set tap%d up", i))
		if i != 2 {
			commands = append(commands, fmt.Sprintf("link set tap%d master lan", i))
		}
	}
	g.IP(g.t, append(commands, "addr add 169.254.1.1/30 dev tap2", "addr add fe80::1/64 dev tap2 nodad",
		"route add default via 169.254.1.2", "route add ::/0 via fe80::2 dev tap2")...)
}

func (g *guest) configure() {
	g.shell(`
		for setting in ipv4/ip_forward=1 ipv6/conf/all/forwarding=1 ipv6/conf/default/accept_dad=0 ipv6/conf/all/accept_dad=0 \
			ipv4/icmp_ratemask=0 ipv6/icmp/ratelimit=0 ipv4/conf/all/send_redirects=0 ipv4/conf/default/send_redirects=0; do
			echo ${setting#*=} >/proc/sys/net/${setting%%=*}
		done
		ip -batch - <<-END
			link set lo up
			link add bond1 type bond mode active-backup miimon 100
			link set eth0 master bond1
			link set eth1 master bond1
			link set bond1 up
			link add cni0 up type bridge mcast_snooping 0
			link set eth2 up master cni0
			addr add %s/24 dev bond1
			addr add %s/64 dev bond1 nodad
			addr add 169.254.1.2/30 dev cni0
			addr add fe80::2/64 dev cni0 nodad
			route add default via 192.0.2.1
			route add ::/0 via 2001:db8:1::1
			route add 10.244.1.0/24 via 169.254.1.1
			route add fd00:10:244:1::/64 via fe80::1 dev cni0
			route add 10.244.2.0/24 via %s
			route add fd00:10:244:2::/64 via %s
			netns add client
			link set eth3 up netns client
		END
		nft -f - <<-END
			table inet cni {
				chain postrouting {
					type nat hook postrouting priority srcnat
					ip saddr %[5]s ip daddr != %[5]s masquerade fully-random
					ip6 saddr %[6]s ip6 daddr != %[6]s masquerade fully-random
				}
			}
		END`, g.V4, g.V6, g.l.Nodes[1].V4, g.l.Nodes[1].V6, lab.PodNet.V4, lab.PodNet.V6)
}

func (g *guest) call(method string, request, reply any) error {
	select {
	case call := <-g.agent.Go("Agent."+method, request, reply, nil).Done:
		return call.Error
	case <-time.After(slowly):
		return fmt.Errorf("the guest has not finished %s %v", method, request)
	}
}

func (g *guest) shell(format string, args ...any) (output string) {
	g.t.Helper()
	must(g.t, g.call("Shell", fmt.Sprintf(format, args...), &output))
	return strings.TrimSpace(output)
}

// start runs in the guest what the lab had prepared to run in the node's namespace.
func (g *guest) start(p *lab.Process, moreArgs ...string) {
	g.t.Helper()
	program := p.Program
	if !filepath.IsAbs(program) {
		program = testenv.Program(g.t, program)
	}
	g.shell("%s %s %s %s >/dev/console 2>&1 & echo $! >/run/netns/%s.pid",
		strings.Join(p.Env, " "), program, strings.Join(p.Args, " "), strings.Join(moreArgs, " "), p.Name)
}

// startSpeaker gives it only the chart's capabilities, with which the verifier is stricter.
func (g *guest) startSpeaker() {
	g.t.Helper()
	limited := lab.Process{Name: g.Speaker.Name, Env: g.Speaker.Env, Program: "setpriv"}
	g.start(&limited, append([]string{"--bounding-set=-all,+net_admin,+net_raw,+bpf", g.Speaker.Program}, g.Speaker.Args...)...)
}

func (g *guest) waitHTTP(url string) {
	g.t.Helper()
	testenv.Eventually(g.t, slowly, func() error { return g.call("Get", url, new(bool)) })
}
