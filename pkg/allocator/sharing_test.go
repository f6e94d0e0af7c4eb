package allocator_test

import (
	"fmt"
	"testing"

	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func TestServicesPreferToShare(t *testing.T) {
	f := with(t, pool("p", "192.0.2.0/28"))
	f.gets(claim("n/a", "1000-1999/udp", key("k"), at("192.0.2.7")), "192.0.2.7")
	f.gets(claim("n/b", "2000-2999/udp", key("k")), "192.0.2.7")
	f.gets(claim("n/tcp", "1000-1999/tcp", key("k")), "192.0.2.7")
	f.gets(claim("n/clash", "1999/udp", key("k")), "192.0.2.0")
	f.gets(claim("n/stranger", "5/udp", key("other")), "192.0.2.1")
	f.gets(claim("n/whole", "all", key("k")), "192.0.2.2")
}

func TestHolderKeepsItsPorts(t *testing.T) {
	f := with(t, pool("p", "192.0.2.10"))
	f.gets(claim("voip/asterisk", "16384-32767/udp", key("k")), "192.0.2.10")
	newcomer := claim("voip/b", "20000-20100/udp", key("k"))
	f.refused(newcomer, allocator.PortConflict,
		"20000-20100/udp overlaps 16384-32767/udp of voip/asterisk on 192.0.2.10. Choose other ports, or drop the sharing key.")
	f.refused(claim("voip/b", "all", at("192.0.2.10")), allocator.AddressInUse, "voip/asterisk", "16384-32767/udp")
	f.Release("voip/asterisk")
	f.gets(newcomer, "192.0.2.10")
}

func TestClashingEditIsRefusedNotMoved(t *testing.T) {
	f := with(t, pool("p", "192.0.2.0/28"))
	f.gets(claim("n/a", "1000-1999/udp", key("k")), "192.0.2.0")
	f.gets(claim("n/b", "2000-2999/udp", key("k")), "192.0.2.0")
	f.refused(claim("n/b", "1500-2500/udp", key("k")), allocator.PortConflict, "n/a")
	f.refused(claim("n/b", "2000-2999/udp", key("k"), local("b")), allocator.AddressInUse, "externalTrafficPolicy")
	f.gets(claim("n/a", "1000-1999/udp", key("k")), "192.0.2.0")
	f.refused(claim("n/c", "2999/udp", key("k"), at("192.0.2.0")), allocator.PortConflict, "n/b")
	f.gets(claim("n/b", "1500-2500/udp"), "192.0.2.1") // the cure that the message gave
}

func TestTrafficPolicyRule(t *testing.T) {
	f := with(t, pool("p", "192.0.2.1"))
	f.gets(claim("n/a", "53/udp", key("k"), local("dns")), "192.0.2.1")
	f.refused(claim("n/b", "53/tcp", key("k")), allocator.AddressInUse, "externalTrafficPolicy")
	f.refused(claim("n/b", "53/tcp", key("k"), local("web")), allocator.AddressInUse, "selector")
	f.gets(claim("n/b", "53/tcp", key("k"), local("dns")), "192.0.2.1")
}

func TestSharersCanChangeTheirTermsTogether(t *testing.T) {
	f := with(t, pool("p", "192.0.2.0/28"))
	f.gets(claim("n/a", "53/udp", key("old")), "192.0.2.0")
	f.gets(claim("n/b", "53/tcp", key("old")), "192.0.2.0")
	f.refused(claim("n/a", "53/udp", key("new"), local("dns")), allocator.AddressInUse, "n/b")
	f.gets(claim("n/b", "53/tcp", key("new"), local("dns")), "192.0.2.0")
	f.gets(claim("n/a", "53/udp", key("new"), local("dns")), "192.0.2.0")

	f.gets(claim("n/c", "80/tcp", key("web")), "192.0.2.1")
	f.gets(claim("n/a", "53/udp", key("web")), "192.0.2.1")
}

func TestKeyCrossesNamespacesOnlyWhereAllowed(t *testing.T) {
	p := pool("p", "192.0.2.1")
	f := with(t, p)
	f.gets(claim("one/a", "80/tcp", key("k")), "192.0.2.1")
	b := claim("two/a", "81/tcp", key("k"))
	f.refused(b, allocator.AddressInUse, "one/a", "shareAcrossNamespaces")
	open := p
	open.ShareAcrossNamespaces = true
	f.pools(open)
	f.gets(b, "192.0.2.1")
	f.pools(p)
	f.gets(b, "192.0.2.1")
}

func TestNodeAddressesReservePorts(t *testing.T) {
	edge := nodePool("edge")
	edge.ReservedPorts = claim("", "25/tcp").Ports
	f := with(t, edge, nodePool("all-nodes"))
	f.refused(claim("n/a", "80/tcp"), allocator.NoPool)
	for annotation, why := range map[string]string{
		"22/tcp": "ssh", "1-100/tcp": "includes 22/tcp", "179/tcp": "BGP", "3784/udp": "BFD", "2380/tcp": "etcd",
		"6443/tcp": "API server", "10250/tcp": "kubelet", "10256/tcp": "kube-proxy", "8472/udp": "tunnels",
		"7956/udp": "lb-controller", "7958/tcp": "lb-controller", "16384-30000/udp": "NodePorts", "25/tcp": "pool edge", "all": "ssh",
	} {
		f.refused(claim("n/a", annotation, from("edge")), allocator.PortReserved, why)
	}
	f.gets(claim("n/a", "80/tcp, 22/udp", from("edge")), "edge")
	f.refused(claim("other/b", "80/tcp", from("all-nodes")), allocator.PortConflict, "n/a", "nodes")
	f.gets(claim("other/b", "443/tcp", from("all-nodes")), "all-nodes")

	f.SetNodePortRange(ports.Range{First: 40000, Last: 40999})
	f.gets(claim("n/rtp", "16384-32767/udp", from("edge")), "edge")
	f.refused(claim("n/c", "40000/udp", from("edge")), allocator.PortReserved, "40000-40999")

	f.pools()
	if g := f.gets(claim("n/a", "80/tcp", from("edge")), "edge"); g.Warning == "" {
		t.Error("no warning that the pool has gone")
	}
	f.refused(claim("n/a", "22/tcp", from("edge")), allocator.PortReserved)
}

func TestFiftyCopiesShareOneAddress(t *testing.T) {
	p := pool("p", "192.0.2.1")
	p.AutoPorts = ports.Range{First: 20000, Last: 20049}
	f := with(t, p)
	for i := range 50 {
		f.gets(claim(fmt.Sprint("n/", i), "auto->8000/tcp", key("k")), fmt.Sprint("192.0.2.1 8000=", 20000+i))
	}
	late := claim("n/late", "auto->8000/tcp", key("k"))
	f.refused(late, allocator.PoolExhausted, "auto->8000/tcp", "20000-20049", "autoPorts")
	f.Release("n/7")
	f.gets(late, "192.0.2.1 8000=20007")
}

func TestPicksAreStable(t *testing.T) {
	p := pool("p", "192.0.2.1")
	p.ReservedPorts = claim("", "20003/udp").Ports
	f := with(t, p)
	f.gets(claim("n/a", "auto->7000-7009/tcp+udp", key("k")), "192.0.2.1 7000=20004")
	f.gets(claim("n/a", "auto->7000-7009/tcp+udp, auto->10-15/udp, 20000/udp", key("k")), "192.0.2.1 10=20014 7000=20004")
	f.refused(claim("n/a", "auto->7000-7009/tcp+udp, 20005/udp", key("k")), allocator.PortConflict, "picked")
	f.refused(claim("n/b", "20013/tcp", key("k")), allocator.PortConflict, "n/a")

	p.AutoPorts = ports.Range{First: 20004, Last: 20999}
	f.pools(p)
	f.gets(claim("n/a", "auto->7000-7019/udp", key("k")), "192.0.2.1 7000=20004") // grows in place
	f.gets(claim("n/b", "auto->1/udp", key("k")), "192.0.2.1 1=20024")
	f.gets(claim("n/a", "auto->7000-7020/udp", key("k")), "192.0.2.1 7000=20025") // cannot

	p.AutoPorts = ports.Range{First: 100, Last: 200}
	f.pools(p)
	f.gets(claim("n/a", "auto->7000-7020/udp", key("k")), "192.0.2.1 7000=20025")
}

func TestBlocksOfOneKeyKeepTheirDistance(t *testing.T) {
	nodes := nodePool("nodes")
	nodes.AutoPorts = ports.Range{First: 65530, Last: 65535}
	f := with(t, nodes)
	f.gets(claim("n/holder", "65533/tcp", from("nodes")), "nodes")
	c := claim("n/a", "auto->7000-7004/udp, auto->7003/tcp", from("nodes"))
	for i := range c.Auto {
		c.Auto[i].Key = 1
	}
	f.gets(c, "nodes 1=65531")
	f.refused(claim("n/b", "65534/tcp", from("nodes")), allocator.PortConflict, "n/a")
	f.refused(claim("n/b", "auto->1-2/udp", from("nodes")), allocator.PoolExhausted)
}

func TestPickIsFreeInBothFamilies(t *testing.T) {
	f := with(t, pool("p", "192.0.2.1", "2001:db8::1"))
	f.gets(claim("n/six", "auto->80/tcp", key("k"), ipv6), "2001:db8::1 80=20000")
	f.gets(claim("n/both", "auto->80/tcp", key("k"), dualStack), "192.0.2.1 2001:db8::1 80=20001")
	// The second family must not cost a Service its pick.
	f.gets(claim("n/four", "auto->80/tcp", key("k")), "192.0.2.1 80=20000")
	f.gets(claim("n/four", "auto->80/tcp", key("k"), preferDualStack), "192.0.2.1 80=20000")
}

func TestPortReservedLaterStaysWithItsHolder(t *testing.T) {
	p := pool("p", "192.0.2.1")
	f := with(t, p)
	mail := claim("n/mail", "25/tcp", key("k"))
	f.gets(mail, "192.0.2.1")
	strict := p
	strict.ReservedPorts = mail.Ports
	f.pools(strict)
	f.refused(mail, allocator.PortReserved, "25/tcp", "pool p")
	f.pools(p)
	f.refused(claim("n/other", "25/tcp", key("k")), allocator.PortConflict, "n/mail")
}
