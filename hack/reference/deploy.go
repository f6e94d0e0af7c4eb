package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

// schema is the part of OpenAPI and JSON Schema that the pages show.
type schema struct {
	Type        json.RawMessage
	Description string
	Properties  map[string]schema
	Items       *schema
	Required    []string
	Enum        []string
}

func (s schema) typeName() string {
	switch {
	case s.Items != nil:
		return "list of " + s.Items.typeName()
	case len(s.Enum) > 0:
		return code(s.Enum...)
	case s.Properties["matchLabels"].Type != nil:
		return "label selector"
	}
	return strings.Trim(string(s.Type), `"`)
}

func read[T any](path ...string) (value T, err error) {
	text, err := os.ReadFile(filepath.Join(path...))
	if err == nil {
		err = yaml.Unmarshal(text, &value)
	}
	return value, err
}

type definition struct {
	Spec struct {
		Names    struct{ Kind string }
		Versions []struct {
			Schema struct{ OpenAPIV3Schema schema }
		}
	}
}

// Those that users write come first.
var plurals = []string{
	"ipaddresspools", "l2advertisements", "bgpadvertisements", "bgppeers", "bfdprofiles", "communities", "loadbalancers", "speakers",
}

func writeObjects(w io.Writer, root string) error {
	for _, plural := range plurals {
		crd, err := read[definition](root, "deploy/crds", "lb-controller.dev_"+plural+".yaml")
		if err != nil {
			return err
		}
		object := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		fmt.Fprintf(w, "\n### %s\n\n%s\n", crd.Spec.Names.Kind, placeholder.ReplaceAllString(object.Description, "&lt;$1&gt;"))
		header(w, "Field", "Type", "Meaning")
		// The fields within a plan's or a report's are left to "kubectl explain".
		nested := plural != "loadbalancers" && plural != "speakers"
		writeFields(w, "spec.", object.Properties["spec"], nested)
		writeFields(w, "status.", object.Properties["status"], false)
	}
	return nil
}

func writeFields(w io.Writer, prefix string, parent schema, nested bool) {
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field := parent.Properties[name]
		kind := field.typeName()
		if prefix != "status." && slices.Contains(parent.Required, name) {
			kind += ", required"
		}
		row(w, code(prefix+name), kind, withoutSubject(field.Description, name))
		switch {
		case !nested || strings.Contains(kind, "label selector") || name == "passwordSecret":
		case field.Items != nil:
			writeFields(w, prefix+name+"[].", *field.Items, true)
		default:
			writeFields(w, prefix+name+".", field, true)
		}
	}
}

func writeValues(w io.Writer, root string) error {
	described, err := read[schema](root, "deploy/chart/values.schema.json")
	if err != nil {
		return err
	}
	defaults, err := read[json.RawMessage](root, "deploy/chart/values.yaml")
	if err != nil {
		return err
	}
	header(w, "Value", "Default", "Meaning")
	return writeValue(w, "", described, defaults)
}

// writeValue gives a row to whatever has a description. The rest are groups of values.
func writeValue(w io.Writer, path string, s schema, value json.RawMessage) error {
	if s.Description != "" {
		if slices.Contains([]string{`""`, "[]", "{}"}, string(value)) {
			value = nil
		}
		row(w, code(path[1:]), code(string(value)), s.Description)
		return nil
	}
	var children map[string]json.RawMessage
	if value != nil {
		if err := json.Unmarshal(value, &children); err != nil {
			return fmt.Errorf("the value %s has no description in the schema: %w", path, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		if err := writeValue(w, path+"."+name, s.Properties[name], children[name]); err != nil {
			return err
		}
	}
	return nil
}

type alert struct {
	Alert, Expr, For    string
	Labels, Annotations map[string]string
}

func alerts(root string) (all []alert, err error) {
	file, err := read[struct{ Groups []struct{ Rules []alert } }](root, "deploy/chart/files/alerts.yaml")
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	return all, err
}

func writeAlerts(w io.Writer, root string) error {
	all, err := alerts(root)
	header(w, "Alert", "Severity", "After", "Meaning")
	for _, a := range all {
		row(w, code(a.Alert), a.Labels["severity"], a.For, a.Annotations["summary"])
	}
	return err
}

func writeRoles(w io.Writer, root string) error {
	for _, component := range []string{"controller", "speaker"} {
		text, err := os.ReadFile(filepath.Join(root, "deploy/chart/files/rbac", component+".yaml"))
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "\n### The %s\n", component)
		header(w, "Where", "Group", "Resources", "Verbs")
		for document := range strings.SplitSeq(string(text), "---\n") {
			var role rbacv1.Role
			if err := yaml.Unmarshal([]byte(document), &role); err != nil {
				return err
			}
			where := "own namespace"
			if role.Kind == "ClusterRole" {
				where = "cluster"
			}
			for _, rule := range role.Rules {
				row(w, where, code(rule.APIGroups...), strings.Join(rule.Resources, ", "), strings.Join(rule.Verbs, ", "))
			}
		}
	}
	return nil
}
