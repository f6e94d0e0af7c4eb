package plan

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/lb-controller/lb-controller/internal/manifest"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// Item is one Service's verdict on one provider. Its JSON form is a promise to scripts.
type Item struct {
	Namespace string               `json:"namespace"`
	Name      string               `json:"name"`
	Provider  string               `json:"provider"`
	Verdict   capabilities.Verdict `json:"verdict"`
	Reason    string               `json:"reason"`
	Message   string               `json:"message"`
	Parts     []Part               `json:"parts"`
	// Forwarding is left out for a Reject, and where only the cluster knows it.
	Forwarding capabilities.Forwarding `json:"forwarding,omitempty"`
	// Exposure is who could reach the Service there. For a Reject it is what the Service asks for.
	Exposure capabilities.Exposure `json:"exposure"`
	// File and Line are those of the fault if it is in one field, and else of the Service.
	File string `json:"file"`
	Line int    `json:"line"`
}

// Part is one front end. Those that differ only in their IP family are given once.
type Part struct {
	Listeners []Listener            `json:"listeners"`
	Families  []capabilities.Family `json:"families"`
	Widened   bool                  `json:"widened,omitempty"`
}

// Listener is a run of outside ports.
type Listener struct {
	Protocol string `json:"protocol"`
	Ports    string `json:"ports"`
	// Auto means that other outside ports will be picked for these.
	Auto bool `json:"auto,omitempty"`
}

func newItem(c *candidate, at manifest.Position, profile capabilities.Profile, plan capabilities.Plan) Item {
	o, request := c.object, c.request
	item := Item{
		Namespace: namespaceOf(o), Name: o.GetName(), Provider: profile.Name(),
		Verdict: plan.Verdict, Reason: plan.Reason, Message: plan.Message, Parts: []Part{}, File: at.File, Line: at.Line,
		Exposure: profile.Exposure(request),
	}
	if plan.Verdict != capabilities.Reject {
		item.Forwarding = c.forwarding(profile)
	}
	for i, planned := range plan.Parts {
		// With no earlier plan, every family has the same parts.
		if planned.Family != plan.Families[0] {
			break
		}
		part := Part{Listeners: []Listener{}, Families: plan.Families, Widened: planned.Widened}
		for _, span := range planned.Listeners {
			part.Listeners = append(part.Listeners, Listener{Protocol: string(span.Protocol), Ports: span.Range.String()})
		}
		if i == 0 {
			part.Listeners = append(part.Listeners, autoListeners(request)...)
		}
		item.Parts = append(item.Parts, part)
	}
	return item
}

func autoListeners(request capabilities.Request) []Listener {
	var listeners []Listener
	for _, l := range request.Listeners {
		// A spec.ports entry inside an auto range is listed with it.
		if l.Auto && !(l.InSpec && slices.ContainsFunc(request.Listeners, func(r capabilities.Listener) bool {
			return r.Auto && !r.InSpec && r.Protocol == l.Protocol && r.Contains(l.First)
		})) {
			listeners = append(listeners, Listener{string(l.Protocol), l.Range.String(), true})
		}
	}
	return listeners
}

// WriteJSON prints the items as one list. It encodes one at a time, since the list can be huge.
func (r *Report) WriteJSON(w io.Writer) error {
	var item bytes.Buffer
	encoder := json.NewEncoder(&item)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("  ", "  ")
	out := bufio.NewWriter(w)
	fmt.Fprint(out, "[")
	before, end := "", "]"
	for next := range r.items {
		item.Reset()
		if err := encoder.Encode(&next); err != nil {
			return err
		}
		fmt.Fprintf(out, "%s\n  %s", before, printable.JSON(strings.TrimSpace(item.String())))
		before, end = ",", "\n]"
	}
	fmt.Fprintln(out, end)
	return out.Flush()
}

// leastDetail is the narrowest that the last column is wrapped to.
const leastDetail = 40

// WriteTable prints a row for each item. With a width, as on a terminal, it wraps the last column.
func (r *Report) WriteTable(w io.Writer, width int) error {
	if r.Empty() {
		return nil
	}
	widths := [5]int{len("SERVICE"), len("PROVIDER"), len("VERDICT"), len("PARTS"), len(capabilities.Restricted)}
	for _, s := range r.services {
		widths[0] = max(widths[0], len(printable.Line(shortName(s.object))))
	}
	for _, profile := range r.profiles {
		widths[1] = max(widths[1], len(profile.Name()))
	}
	out := bufio.NewWriter(w)
	writeRow := func(cells ...string) {
		indent := 0
		for i, columnWidth := range widths {
			fmt.Fprintf(out, "%-*s  ", columnWidth, printable.Line(cells[i]))
			indent += columnWidth + 2
		}
		lines := []string{printable.Line(cells[len(widths)])}
		if width-indent >= leastDetail {
			lines = wrap(lines[0], width-indent)
		}
		fmt.Fprintln(out, strings.Join(lines, "\n"+strings.Repeat(" ", indent)))
	}
	writeRow("SERVICE", "PROVIDER", "VERDICT", "PARTS", "EXPOSURE", "DETAIL")
	for item := range r.items {
		parts, exposure, detail := strconv.Itoa(len(item.Parts)), string(item.Exposure.Kind), item.Message+admitted(item.Exposure)
		if item.Verdict == capabilities.Reject {
			parts, exposure, detail = "-", "-", fmt.Sprintf("%s (%s:%d): %s", item.Reason, item.File, item.Line, item.Message)
		}
		writeRow(clip(item.Namespace)+"/"+clip(item.Name), item.Provider, string(item.Verdict), parts, exposure, detail)
	}
	return out.Flush()
}

// mostSourcesShown keeps a row short. The JSON has them all.
const mostSourcesShown = 8

func admitted(exposure capabilities.Exposure) string {
	var texts []string
	for _, source := range exposure.Sources[:min(len(exposure.Sources), mostSourcesShown)] {
		texts = append(texts, source.String())
	}
	if more := len(exposure.Sources) - len(texts); more > 0 {
		texts = append(texts, fmt.Sprintf("and %d more", more))
	}
	if len(texts) == 0 {
		return ""
	}
	return " Open to " + strings.Join(texts, ", ") + "."
}

func wrap(text string, width int) []string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
