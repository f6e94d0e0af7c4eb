package bgp

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

type bird struct{}

func (bird) name() string       { return "bird" }
func (bird) programs() []string { return []string{"bird"} }

func (b bird) start(r *router) {
	r.spawn("bird.ctl", "bird", "-f", "-c", r.write("bird.conf", b.configure(r.clients)), "-s", r.file("bird.ctl"))
}

func (bird) configure(clients []client) string {
	config := fmt.Sprintf(`log stderr all;
router id 192.0.2.1;
protocol device {}
protocol static { ipv4; route 0.0.0.0/0 unreachable { preference = 1; }; route %v unreachable { preference = 1; }; }
protocol kernel { merge paths on; ipv4 { export where source = RTS_BGP; }; }
protocol kernel { merge paths on; ipv6 { export where source = RTS_BGP; }; }
`, offered)
	var bfd string
	for _, c := range clients {
		config += fmt.Sprintf("protocol bgp %s {\n passive; error wait time 1, 1; debug { states, events };\n local as %d;\n",
			c.link.name, cmp.Or(c.localAS, routerASN))
		extended := ""
		if c.address.IsValid() {
			config += fmt.Sprintf(" neighbor %v as %d;\n", c.address, c.asn)
		} else {
			config += fmt.Sprintf(" neighbor %v as %d; interface %q;\n", c.link.nodeLinkLocal(), c.asn, c.link.name)
			extended = "extended next hop on;"
		}
		if c.noHoldTime {
			config += " hold time 0;\n"
		}
		if c.password != "" {
			config += fmt.Sprintf(" password %q;\n", c.password)
		}
		timers := fmt.Sprintf("{ min rx interval %d ms; min tx interval %d ms; multiplier %d; };\n",
			c.bfd.Receive.Milliseconds(), c.bfd.Transmit.Milliseconds(), c.bfd.Multiplier)
		if c.multiHop.IsValid() {
			config += fmt.Sprintf(" multihop; source address %v;\n", c.multiHop)
			timers = " multihop " + timers
		} else {
			config += " direct;\n"
			timers = fmt.Sprintf(" interface %q %s", c.link.name, timers)
		}
		if c.bfd.Multiplier != 0 {
			// BIRD 2.0 takes AdminDown for a failure, which only this mode survives.
			config += map[bool]string{false: " bfd on;\n", true: " bfd graceful;\n"}[c.restarts]
			bfd += timers
		}
		export := "none"
		if c.offers {
			export = "filter { if source != RTS_STATIC then reject; bgp_local_pref = 500; accept; }"
		}
		if c.ipv4 {
			config += fmt.Sprintf(" ipv4 { import all; export %s; %s };\n", export, extended)
		}
		if c.ipv6 {
			config += " ipv6 { import all; export none; };\n"
		}
		config += "}\n"
	}
	if bfd != "" {
		config += "protocol bfd {\n" + bfd + "}\n"
	}
	return config
}

// birdEnd matches the last line of an answer, which follows the greeting.
var birdEnd = regexp.MustCompile(`\n[089]\d{3} .*\n$`)

func (bird) show(r *router, command string) (string, error) {
	answer, err := r.ask("bird.ctl", birdEnd.Match, command+"\n")
	return string(answer), err
}

func (b bird) paths(r *router, prefix netip.Prefix) ([]seen, error) {
	answer, err := b.show(r, fmt.Sprintf("show route %v where source = RTS_BGP all", prefix))
	var paths []seen
	for _, text := range strings.Split(answer, "BGP.origin")[1:] {
		attribute := func(name string) string {
			_, rest, _ := strings.Cut(text, "BGP."+name+":")
			value, _, _ := strings.Cut(rest, "\n")
			return strings.NewReplacer("(", "", ")", "", ", ", ":", ",", ":").Replace(strings.TrimSpace(value))
		}
		number := func(name string) uint32 {
			n, _ := strconv.ParseUint(attribute(name), 10, 32)
			return uint32(n)
		}
		p := seen{
			NextHop: strings.TrimPrefix(attribute("next_hop"), ":: "), ASPath: attribute("as_path"), MED: number("med"),
			Communities: attribute("community"), Large: attribute("large_community"),
		}
		if p.ASPath == "" { // BIRD shows its own default for eBGP.
			p.LocalPref = number("local_pref")
		}
		paths = append(paths, p)
	}
	return paths, err
}

func (b bird) bfdUp(r *router, node netip.Addr) (bool, error) {
	answer, err := b.show(r, "show bfd sessions")
	return regexp.MustCompile(regexp.QuoteMeta(node.String()) + `\s+\S+\s+Up`).MatchString(answer), err
}

func (b bird) sent(r *router, c client) (int, error) {
	answer, err := b.show(r, "show protocols all "+c.link.name)
	count := regexp.MustCompile(`(\d+) exported`).FindStringSubmatch(answer)
	if count == nil {
		return 0, err
	}
	return strconv.Atoi(count[1])
}
