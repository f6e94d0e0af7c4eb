package script

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// This file has the commands that say what must be so.

// refusal is the error of a command that was understood, and found things otherwise. Only that satisfies a "!".
type refusal struct{ error }

func parsePort(text string) (ports.Protocol, uint16, error) {
	number, protocol, found := strings.Cut(text, "/")
	port, err := strconv.ParseUint(number, 10, 16)
	if err != nil || !found {
		return "", 0, fmt.Errorf("%q is not a port such as 5060/udp", text)
	}
	return ports.Protocol(strings.ToUpper(protocol)), uint16(port), nil
}

// subject finds the Service "name" or "namespace/name", or else the object "Kind/name".
func (s *script) subject(text string) (object, error) {
	if kind, name, _ := strings.Cut(text, "/"); kinds[kind].blank != nil {
		return s.find(kind, name)
	}
	return s.find("Service", text)
}

func conditionsOf(o object) []metav1.Condition {
	if service, ok := o.(*corev1.Service); ok {
		return service.Status.Conditions
	}
	var parsed struct{ Status v1beta1.ConfigStatus }
	_ = json.Unmarshal(encode(o), &parsed) // An object of another shape has no conditions.
	return parsed.Status.Conditions
}

func formatConditions(conditions []metav1.Condition) string {
	var text strings.Builder
	for _, c := range conditions {
		fmt.Fprintf(&text, "\n  %s=%s %s: %s", c.Type, c.Status, c.Reason, c.Message)
	}
	return text.String()
}

func (s *script) condition(args []string) error {
	o, err := s.subject(args[0])
	if err != nil {
		return err
	}
	kind, status, _ := strings.Cut(args[1], "=")
	if status != "True" && status != "False" {
		return fmt.Errorf("%q is not a condition such as Ready=True", args[1])
	}
	found := meta.FindStatusCondition(conditionsOf(o), kind)
	ok := found != nil && string(found.Status) == status && (len(args) == 2 || args[2] == "-" || args[2] == found.Reason)
	for _, phrase := range args[min(3, len(args)):] {
		ok = ok && strings.Contains(found.Message, phrase)
	}
	if !ok {
		return refusal{fmt.Errorf("%s has:%s", args[0], formatConditions(conditionsOf(o)))}
	}
	return nil
}

func addressesOf(service *corev1.Service) (addresses []string) {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, ingress.IP+ingress.Hostname)
	}
	return addresses
}

// is compares a list with the one that a script gives, in which "none" is the empty one.
func is(what string, got, want []string) error {
	if len(got) == 0 {
		got = []string{"none"}
	}
	if !slices.Equal(got, want) {
		return refusal{fmt.Errorf("%s: %s", what, strings.Join(got, " "))}
	}
	return nil
}

func (s *script) address(args []string) error {
	o, err := s.find("Service", args[0])
	if err != nil {
		return err
	}
	return is("the status has", addressesOf(o.(*corev1.Service)), args[1:])
}

func (s *script) announcer(args []string) error {
	ip, err := netip.ParseAddr(args[0])
	if err != nil {
		return err
	}
	var names []string
	for _, n := range s.nextHops(ip) {
		names = append(names, n.name)
	}
	for _, a := range s.answersFor(ip) {
		names = append(names, a.to.name)
	}
	return is("it is announced by", slices.Compact(names), args[1:])
}

// reaches passes if every port leads to just the given pods. With no pods it passes if any port leads anywhere,
// so that "! reaches" says that none does.
func (s *script) reaches(args []string) error {
	var from netip.Addr
	if args[0] == "-from" {
		from, args = netip.MustParseAddr(args[1]), args[2:]
	}
	ip, err := netip.ParseAddr(args[0])
	if err != nil {
		return err
	}
	want := args[2:]
	for text := range strings.SplitSeq(args[1], ",") {
		protocol, port, malformed := parsePort(text)
		if malformed != nil {
			return malformed
		}
		p := fromClient(protocol, ip, port)
		if from.IsValid() {
			p.from = from
		}
		var arrivals []arrival
		if arrivals, err = s.send(p); err == nil && len(want) > 0 {
			err = is(p.String()+" reaches", destinations(arrivals, port), want)
		}
		if (err == nil) == (len(want) == 0) {
			break
		}
	}
	if err != nil {
		return refusal{err}
	}
	return nil
}

// destinations names the pods, each with its port unless that is the one that was sent to.
func destinations(arrivals []arrival, sent uint16) (names []string) {
	for _, a := range arrivals {
		name := short(keyOf(a.pod))
		if a.port != sent {
			name += fmt.Sprint(":", a.port)
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
