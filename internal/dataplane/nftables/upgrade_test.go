package nftables

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mdlayher/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/nlsock"
)

// releasedTables is the netlink transaction that makes the tables which commit cd91130 had on
// node1 for upgradedServices. Its text would not do: nft cannot load that.
const releasedTables = "testdata/released-tables.json.gz"

func upgradedServices() []*service {
	services := []*service{
		newService("nat", nat, "spec:5060->5080/udp 20000-20999/udp 21100-21199/udp", "a1 a2").At(vip),
		newService("nat-slices", nat, "22000-22199/udp", "b1 b2").At(vip),
		newService("direct", direct, "spec:5060->5090/udp 30000-30999/udp 31100-31199/udp", "a1 a2").At(otherVIP),
		newService("direct-slices", direct, "32000-32199/udp", "b1 b2").At(otherVIP),
	}
	for i, s := range services {
		s.SourceRanges, s.PortsPerPod = prefixes("198.51.100.0/25", "2001:db8:c::/120"), i%2*100
	}
	return services
}

func loadReleasedTables() error {
	file, err := os.Open(releasedTables)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	var transaction []netlink.Message
	if err := json.NewDecoder(unzipped).Decode(&transaction); err != nil {
		return err
	}
	conn, err := nlsock.Dial(unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Do(transaction)
}

func TestUpgradeDropsNoFlow(t *testing.T) {
	driver.EachFamily(t, func(t *testing.T, r *rig, f family) {
		r.Serve("a1 a2 b1 b2", 5080, 5090, 20500, 21150, 22050, 22150, 30500, 31150, 32050, 32150)
		r.Apply(upgradedServices()...)
		r.Restart(0)
		must(t, r.Wipe(0))
		must(t, r.Entry.Do(loadReleasedTables))

		name := []string{"ip", "ip6"}[f]
		r.Entry.Run(t, "nft", fmt.Sprintf("add table %s proxy { chain in { type nat hook prerouting priority -100; %[1]s daddr %s tcp dport 80 dnat to %s; }; }",
			name, vip[f], r.Pods["a1"].Addrs[f]))
		defer r.Entry.Run(t, "nft", "delete", "table", name, "proxy")
		r.Serve("a1", 80)
		proxied := r.Client(f, 1).Connect(t, "tcp", vip.At(f, 80))
		before := askOn(t, proxied)

		var flows errgroup.Group
		var upgraded atomic.Bool
		for i, port := range []uint16{5060, 20500, 21150, 22050, 22150} {
			c := r.Client(f, i+1)
			stream := c.Connect(t, "udp", vip.At(f, port))
			first := askOn(t, stream)
			flows.Go(func() error { return keepsItsPod(c, stream, first, &upgraded) })
		}
		// The stateless rules go, so a direct stream is only served again.
		directStream := r.Client(f, 1).Connect(t, "udp", otherVIP.At(f, 32050))
		askOn(t, directStream)
		r.Apply(newService("web", proxy, "spec:80/tcp", "a1"))
		upgraded.Store(true)
		must(t, flows.Wait())
		equal(t, "the proxy's connection", askOn(t, proxied), before)
		equal(t, "the pod of a direct stream", askOn(t, directStream).Pod, "b1")
		for _, old := range []string{"set allowed", "set stateless", "counter nat-entered", "chain direct-prerouting"} {
			equal(t, old+" is left", strings.Contains(r.Entry.Run(t, "nft", "list", "ruleset"), old), false)
		}
	})
}

// keepsItsPod asks on a stream and on new flows, until once more after done.
func keepsItsPod(c client, stream net.Conn, first answer, done *atomic.Bool) error {
	to := stream.RemoteAddr().(*net.UDPAddr).AddrPort()
	for last := false; !last; {
		last = done.Load()
		if a, err := exchange(stream, 1, patience); err != nil || a != first {
			return fmt.Errorf("the stream to %v got %v in place of %v: %w", to, a, first, err)
		}
		if a, err := c.Try("udp", to, patience); err != nil || a.Pod != first.Pod {
			return fmt.Errorf("a new flow to %v got %v in place of %s: %w", to, a, first.Pod, err)
		}
	}
	return nil
}
