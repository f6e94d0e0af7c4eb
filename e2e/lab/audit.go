package lab

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

const (
	auditLog    = stateDir + "/audit.jsonl"
	auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Metadata
  users: [controller, speaker, plugin, other]
  verbs: [create, update, patch, delete, deletecollection]
- level: None
`
)

// Write is one attempt to change an object, from the API server's audit log.
type Write struct {
	// Component is "controller", "speaker", "plugin" or "other".
	Component string
	Verb      string
	// Resource is such as "leases" or "services/status".
	Resource        string
	Namespace, Name string
	// Code is the HTTP status.
	Code int
}

func (w Write) String() string {
	return fmt.Sprintf("%s: %s %s %s/%s (%d)", w.Component, w.Verb, w.Resource, w.Namespace, w.Name, w.Code)
}

// Writes is a list of writes, in order.
type Writes []Write

// By keeps one component's writes.
func (ws Writes) By(component string) Writes {
	return slices.DeleteFunc(slices.Clone(ws), func(w Write) bool { return w.Component != component })
}

// To keeps the writes to a resource and its subresources.
func (ws Writes) To(resource string) Writes {
	return slices.DeleteFunc(slices.Clone(ws), func(w Write) bool { return !w.isTo(resource) })
}

// Except drops the writes to a resource and its subresources.
func (ws Writes) Except(resource string) Writes {
	return slices.DeleteFunc(slices.Clone(ws), func(w Write) bool { return w.isTo(resource) })
}

func (w Write) isTo(resource string) bool { return strings.HasPrefix(w.Resource+"/", resource+"/") }

// RecordWrites returns a function that lists the writes made since RecordWrites was called.
func (l *Lab) RecordWrites() func() Writes {
	l.t.Helper()
	var start int64
	if info, err := os.Stat(auditLog); err == nil {
		start = info.Size()
	}
	return func() Writes {
		l.t.Helper()
		file, err := os.Open(auditLog)
		l.must(err)
		defer file.Close()
		_, err = file.Seek(start, io.SeekStart)
		l.must(err)
		log, err := io.ReadAll(file)
		l.must(err)
		var writes Writes
		for line := range bytes.Lines(log) {
			var event struct {
				Verb           string
				User           struct{ Username string }
				ObjectRef      struct{ Resource, Subresource, Namespace, Name string }
				ResponseStatus struct{ Code int }
			}
			if json.Unmarshal(line, &event) != nil {
				continue // A line still being written.
			}
			ref := event.ObjectRef
			writes = append(writes, Write{
				Component: event.User.Username, Verb: event.Verb, Namespace: ref.Namespace, Name: ref.Name,
				Resource: strings.TrimSuffix(ref.Resource+"/"+ref.Subresource, "/"), Code: event.ResponseStatus.Code,
			})
		}
		return writes
	}
}
