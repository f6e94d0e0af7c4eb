package capabilities

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// ask builds a request from spec.ports and the annotation, both in the annotation's grammar.
func ask(inSpec, annotation string, edits ...func(*Request)) Request {
	request := Request{Families: []Family{IPv4}, Forwarding: NAT, Ranged: annotation != ""}
	for _, entry := range parse(inSpec) {
		for i := range uint16(entry.Len()) {
			request.Listeners = append(request.Listeners, Listener{Span: single(entry.Protocol, entry.First+i), Target: entry.Target + i, InSpec: true, Auto: entry.Auto})
		}
	}
	for _, entry := range parse(annotation) {
		request.Listeners = append(request.Listeners, Listener{Span: entry.Span, Target: entry.Target, Auto: entry.Auto})
	}
	for _, edit := range edits {
		edit(&request)
	}
	return request
}

func parse(text string) []ports.Entry {
	if text == "" {
		return nil
	}
	entries, err := ports.Parse(text)
	if err != nil {
		panic(err)
	}
	return entries
}

func allowSplit(r *Request) { r.AllowSplit = true }
func dual(r *Request)       { r.Families = []Family{IPv4, IPv6} }
func direct(r *Request)     { r.Forwarding = Direct }

// scattered lists n ports of which no two touch.
func scattered(n int, protocols string) string {
	var words []string
	for i := range n {
		words = append(words, fmt.Sprintf("%d/%s", 1000+2*i, protocols))
	}
	return strings.Join(words, ",")
}

func profileNamed(t testing.TB, m Matrix, name string) Profile {
	t.Helper()
	profile, err := m.Profile(name)
	if err != nil {
		t.Fatal(err)
	}
	return profile
}

// show gives the parts as "0: 53/tcp | 1: all/udp*", with a star on those that are widened.
func show(plan Plan) string {
	var words []string
	for _, part := range plan.Parts {
		word := fmt.Sprintf("%d: %s", part.Index, strings.ReplaceAll(ports.NewSet(part.Listeners...).String(), "1-65535", "all"))
		if part.Family == IPv6 {
			word = "v6 " + word
		}
		if part.Widened {
			word += "*"
		}
		words = append(words, word)
	}
	return strings.Join(words, " | ")
}
