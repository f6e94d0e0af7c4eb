package capabilities

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Fact is one thing that a profile says about its provider, in words.
type Fact struct {
	// Key is the fact's name in a profile file, and Meaning says what it is about.
	Key     string `json:"key"`
	Meaning string `json:"meaning"`
	Value   string `json:"value"`
	// Source is where to check the fact. An unverified one may have none.
	Source string `json:"source,omitempty"`
	Note   string `json:"note,omitempty"`
	// Inferred means that the source implies the fact but does not state it.
	Inferred bool `json:"inferred,omitempty"`
	// Unverified means that no source was found. A verdict that rests on the fact says so.
	Unverified bool `json:"unverified,omitempty"`
}

// evidence is why a fact is believed.
type evidence struct {
	key, source, note    string
	inferred, unverified bool
	// verifiedUpTo is the count up to which an unverified limit is known to be safe.
	verifiedUpTo int
}

// value is what a fact can hold.
type value interface {
	fmt.Stringer
	validate() error
}

type fact[T value] struct {
	value T
	evidence
}

// anyFact lets one table describe facts of different types.
type anyFact interface {
	decode(key string, node *yaml.Node) error
	describe() (string, evidence)
}

func (f *fact[T]) describe() (string, evidence) { return f.value.String(), f.evidence }

// decode replaces the fact by a bare value, or by a mapping of the value and its evidence.
func (f *fact[T]) decode(key string, node *yaml.Node) error {
	*f = fact[T]{evidence: evidence{key: key, source: "your profile file"}}
	if node.Kind != yaml.MappingNode {
		return f.decodeValue(node)
	}
	hasValue := false
	err := eachField(node, func(name string, field *yaml.Node) error {
		switch name {
		case "value":
			hasValue = true
			return f.decodeValue(field)
		case "source":
			return decode(field, &f.source)
		case "note":
			return decode(field, &f.note)
		case "inferred":
			return decode(field, &f.inferred)
		case "unverified":
			return decode(field, &f.unverified)
		case "verifiedUpTo":
			return decode(field, &f.verifiedUpTo)
		}
		return errors.New("unknown field; a fact has value, source, note, inferred, unverified and verifiedUpTo")
	})
	if err == nil && !hasValue {
		return errors.New("the fact has no value")
	}
	return err
}

func (f *fact[T]) decodeValue(node *yaml.Node) error {
	if err := decode(node, &f.value); err != nil {
		return err
	}
	return f.value.validate()
}

type flag bool

func (flag) validate() error { return nil }

func (f flag) String() string {
	if f {
		return "yes"
	}
	return "no"
}

// limit is a count that may not be passed, or 0 for none.
type limit int

func (l limit) validate() error {
	if l < 0 {
		return fmt.Errorf("%d is negative; write 0 for no limit", int(l))
	}
	return nil
}

func (l limit) String() string {
	if l == 0 {
		return "no limit"
	}
	return strconv.Itoa(int(l))
}

func (l limit) allows(count int) bool { return l == 0 || count <= int(l) }

// samePortRule is what one port number on two protocols takes.
type samePortRule string

const (
	twoListeners  samePortRule = "twoListeners"
	oneListener   samePortRule = "oneListener"
	separateParts samePortRule = "separateParts"
)

func (r samePortRule) validate() error { return oneOf(r, twoListeners, oneListener, separateParts) }
func (r samePortRule) String() string  { return string(r) }

// rangeRule is what a range takes.
type rangeRule string

const (
	portByPort      rangeRule = "portByPort"
	rangeIsListener rangeRule = "oneListener"
	rangeIsPart     rangeRule = "onePart"
)

func (r rangeRule) validate() error { return oneOf(r, portByPort, rangeIsListener, rangeIsPart) }
func (r rangeRule) String() string  { return string(r) }

// internalRule is whether the balancer can be kept off the internet.
type internalRule string

const (
	neverInternal    internalRule = "never"
	optionalInternal internalRule = "optional"
	alwaysInternal   internalRule = "always"
)

func (r internalRule) validate() error {
	return oneOf(r, neverInternal, optionalInternal, alwaysInternal)
}
func (r internalRule) String() string { return string(r) }

type protocolList []ports.Protocol

func (l protocolList) validate() error { return allOf(l, ports.TCP, ports.UDP, ports.SCTP) }
func (l protocolList) String() string  { return listOrNone(l) }

// stackList holds the families that can be served alone, and dualStack for both at once.
type stackList []Family

const dualStack Family = "DualStack"

func (l stackList) validate() error { return allOf(l, IPv4, IPv6, dualStack) }
func (l stackList) String() string  { return listOrNone(l) }

type annotationList []string

func (annotationList) validate() error  { return nil }
func (l annotationList) String() string { return listOrNone(l) }

// portList is written as a list in the ports grammar.
type portList struct{ ports.Set }

func (portList) validate() error { return nil }

func (l portList) String() string {
	if l.Empty() {
		return "none"
	}
	return l.Set.String()
}

func (l *portList) UnmarshalYAML(node *yaml.Node) error {
	var texts []string
	if err := node.Decode(&texts); err != nil {
		return err
	}
	for _, text := range texts {
		entries, err := ports.Parse(text)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if entry.Auto || entry.Target != entry.First {
				return fmt.Errorf("%q is a mapping. Write plain ports, such as 25/tcp", text)
			}
			l.Set = l.Union(ports.NewSet(entry.Span))
		}
	}
	return nil
}

func oneOf[T ~string](word T, known ...T) error {
	if !slices.Contains(known, word) {
		return fmt.Errorf("%q is not one of %s", word, listOrNone(known))
	}
	return nil
}

func allOf[T ~string](words []T, known ...T) error {
	for _, word := range words {
		if err := oneOf(word, known...); err != nil {
			return err
		}
	}
	return nil
}

func listOrNone[T ~string](words []T) string {
	if len(words) == 0 {
		return "none"
	}
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = string(word)
	}
	return strings.Join(texts, ", ")
}
