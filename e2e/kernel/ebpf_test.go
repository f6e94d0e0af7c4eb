package kernel

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// Hooks names the guest's links that have one of our programs, each with its side. Running tc for each would take seconds there.
func (Agent) Hooks(_ bool, hooks *string) error {
	links, err := netlink.LinkList()
	slices.SortFunc(links, func(a, b netlink.Link) int { return strings.Compare(a.Attrs().Name, b.Attrs().Name) })
	var found []string
	for _, link := range links {
		for side, parent := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
			filters, _ := netlink.FilterList(link, parent) // It may have no qdisc.
			if slices.ContainsFunc(filters, func(f netlink.Filter) bool {
				program, ok := f.(*netlink.BpfFilter)
				return ok && strings.Contains(program.Name, "lbc_")
			}) {
				found = append(found, link.Attrs().Name+[]string{"/ingress", "/egress"}[side])
			}
		}
	}
	*hooks = strings.Join(found, " ")
	return err
}

func (c *cluster) hooks() (hooks string) {
	must(c.t, c.guest.call("Hooks", true, &hooks))
	return hooks
}

func (c *cluster) awaitHooks(want string) {
	c.t.Helper()
	c.Eventually(func() error {
		if got := c.hooks(); got != want {
			return fmt.Errorf("the hooks are %q, want %q", got, want)
		}
		return nil
	})
}

const bridgedHooks = "bond1/ingress bond1/egress bond1.100/ingress br100/ingress br100/egress"

// bridge moves the VLAN under a bridge, and its pod to the other node. That has no link to the VLAN, so
// its answers return through the guest.
func (c *cluster) bridge() {
	c.awaitHooks("bond1/ingress bond1/egress bond1.100/ingress bond1.100/egress")
	c.guest.shell(`
		ip -batch - <<-END
			addr flush dev bond1.100
			link add br100 up address 02:00:00:00:01:00 type bridge mcast_snooping 0
			link set bond1.100 master br100
			addr add 203.0.113.11/24 dev br100
			addr add 2001:db8:100::11/64 dev br100 nodad
		END
		ip -n client neigh flush all`)
	c.awaitHooks(bridgedHooks)
	c.Pod("ftp").Remove()
	c.StartPod(lab.PodSpec{Name: "ftp-1", Node: c.other})
	for i, vip := range c.Addresses("ftp") {
		client := []string{"203.0.113.99", "2001:db8:100::99"}[i]
		c.Eventually(func() error {
			if answer := c.askFromGuest(unix.IPPROTO_TCP, vip, 30500); !strings.HasPrefix(answer, "ftp-1 30500 ") || !strings.Contains(answer, client) {
				return fmt.Errorf("%s on the bridge gave %q", vip, answer)
			}
			return nil
		})
	}
}

// clsact has a CNI take the qdisc, and then restarts the speaker under connections to a pod on each node.
func (c *cluster) clsact() {
	c.guest.shell("tc qdisc del dev bond1 clsact")
	c.awaitHooks(bridgedHooks)
	var flows []*lab.Flow
	for _, vip := range c.Addresses("game") {
		for _, port := range []uint16{7001, 7101} {
			c.Outside.From(1).WaitAnswer(lab.UDP, vip, port)
		}
		flows = append(flows, c.Outside.From(1).Dial(lab.TCP, vip, 80), c.Outside.From(1).Dial(lab.UDP, vip, 7001), c.Outside.From(1).Dial(lab.UDP, vip, 7101))
	}
	exchange := func() (pods []string) {
		for _, flow := range flows {
			c.Eventually(func() error {
				answer, err := flow.Ask()
				if err == nil {
					pods = append(pods, answer.Pod)
				}
				return err
			})
		}
		return pods
	}
	before, programs := fmt.Sprint(exchange()), c.guest.shell("ls /sys/fs/bpf/lb-controller/*/program-*")
	c.guest.shell("pid=$(cat /run/netns/%s.pid); kill $pid; while [ -e /proc/$pid/exe ]; do sleep 0.2; done", c.guest.Speaker.Name)
	equal(c.t, "the pods while no speaker runs", fmt.Sprint(exchange()), before)
	c.guest.startSpeaker()
	c.guest.waitHTTP("http://127.0.0.1:7957/readyz")
	equal(c.t, "the pods after the restart", fmt.Sprint(exchange()), before)
	if now := c.guest.shell("ls /sys/fs/bpf/lb-controller/*/program-*"); now == programs || len(strings.Fields(now)) != 2 {
		c.t.Errorf("the programs were %q, and are %q", programs, now)
	}
	c.awaitHooks(bridgedHooks)
}
