package conformance

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/lb-controller/lb-controller/internal/fakecloud"
)

// discovery is the part of the SDK's compute-api.json that describes requests.
type discovery struct {
	BasePath   string
	Parameters map[string]*schema
	Schemas    map[string]*schema
	Resources  map[string]struct{ Methods map[string]*method }
	byWord     map[string][]*method
}

type method struct {
	ID, Path, HTTPMethod string
	Parameters           map[string]*schema
	Request              *schema
}

type schema struct {
	Ref                         string `json:"$ref"`
	Type, Pattern, Location     string
	Enum                        []string
	Properties                  map[string]*schema
	Items, AdditionalProperties *schema
	// Annotations name the methods that require a field.
	Annotations struct{ Required []string }
}

var computeAPI = sync.OnceValues(func() (*discovery, error) {
	// The file lies beside the SDK's source.
	source, _ := runtime.FuncForPC(reflect.ValueOf(compute.NewService).Pointer()).FileLine(reflect.ValueOf(compute.NewService).Pointer())
	content, err := os.ReadFile(filepath.Join(filepath.Dir(source), "compute-api.json"))
	if err != nil {
		return nil, err
	}
	api := &discovery{byWord: map[string][]*method{}}
	err = json.Unmarshal(content, api)
	for _, resource := range api.Resources {
		for _, m := range resource.Methods {
			words := slices.DeleteFunc(strings.Split(m.Path, "/"), func(word string) bool { return strings.HasPrefix(word, "{") })
			if len(words) > 0 {
				api.byWord[words[len(words)-1]] = append(api.byWord[words[len(words)-1]], m)
			}
		}
	}
	return api, err
})

var patterns sync.Map

func matches(pattern, value string) bool {
	compiled, found := patterns.Load(pattern)
	if !found {
		compiled = regexp.MustCompile("^(?:" + pattern + ")$")
		patterns.Store(pattern, compiled)
	}
	return compiled.(*regexp.Regexp).MatchString(value)
}

// match gives the parameters of a path that fits the method's.
func (m *method) match(segments []string) (url.Values, bool) {
	if strings.Count(m.Path, "/")+1 != len(segments) {
		return nil, false
	}
	parameters := url.Values{}
	for i, want := range strings.Split(m.Path, "/") {
		if strings.HasPrefix(want, "{") {
			parameters.Set(strings.Trim(want, "{+}"), segments[i])
		} else if want != segments[i] {
			return nil, false
		}
	}
	return parameters, true
}

func (d *discovery) find(call fakecloud.Call) (*method, url.Values) {
	segments := strings.Split(strings.TrimPrefix(call.URL.Path, d.BasePath), "/")
	// Each method is filed under the last of its path's fixed words, so there is no need to try them all.
	for _, segment := range slices.Backward(segments) {
		for _, m := range d.byWord[segment] {
			if m.HTTPMethod != call.Method {
				continue
			}
			if parameters, ok := m.match(segments); ok {
				return m, parameters
			}
		}
	}
	return nil, nil
}

// checkComputeRequest holds a request to the API's own description: its method, parameters and body.
func checkComputeRequest(call fakecloud.Call) error {
	api, err := computeAPI()
	if err != nil {
		return err
	}
	m, parameters := api.find(call)
	if m == nil {
		return errors.New("there is no such method")
	}
	for name, values := range call.URL.Query() {
		parameters[name] = values
	}
	for name := range parameters {
		described := m.Parameters[name]
		if described == nil {
			described = api.Parameters[name]
		}
		if described == nil {
			return fmt.Errorf("%s has no parameter %s", m.ID, name)
		}
		if err := described.checkText(name, parameters.Get(name)); err != nil {
			return err
		}
	}
	if hasBody := len(bytes.TrimSpace(call.Body)) > 0; hasBody != (m.Request != nil) {
		return fmt.Errorf("%s has a body: %t", m.ID, m.Request != nil)
	} else if !hasBody {
		return nil
	}
	var body any
	if err := json.Unmarshal(call.Body, &body); err != nil {
		return err
	}
	return api.check(m, m.Request, "body", body)
}

func (s *schema) checkText(where, value string) error {
	if s.Enum != nil && !slices.Contains(s.Enum, value) {
		return fmt.Errorf("%s is %q, not one of %v", where, value, s.Enum)
	}
	if s.Pattern != "" && !matches(s.Pattern, value) {
		return fmt.Errorf("%s is %q, which does not match %s", where, value, s.Pattern)
	}
	return nil
}

func (d *discovery) check(m *method, s *schema, where string, value any) error {
	if s == nil {
		return fmt.Errorf("there is no field %s", where)
	}
	if s.Ref != "" {
		s = d.Schemas[s.Ref]
	}
	var kind string
	switch value := value.(type) {
	case bool:
		kind = "boolean"
	case float64:
		kind = "integer number"
	case string:
		kind = "string"
		if err := s.checkText(where, value); err != nil {
			return err
		}
	case []any:
		kind = "array"
		for _, item := range value {
			if err := d.check(m, s.Items, where+"[]", item); err != nil {
				return err
			}
		}
	case map[string]any:
		kind = "object"
		if err := d.checkFields(m, s, where, value); err != nil {
			return err
		}
	}
	if !strings.Contains(kind, s.Type) {
		return fmt.Errorf("%s is %v, not of type %s", where, value, s.Type)
	}
	return nil
}

func (d *discovery) checkFields(m *method, s *schema, where string, fields map[string]any) error {
	for name, property := range s.Properties {
		if _, present := fields[name]; !present && slices.Contains(property.Annotations.Required, m.ID) {
			return fmt.Errorf("%s.%s is required", where, name)
		}
	}
	for name, field := range fields {
		property := s.Properties[name]
		if property == nil {
			property = s.AdditionalProperties
		}
		if err := d.check(m, property, where+"."+name, field); err != nil {
			return err
		}
	}
	return nil
}

// Every test's GCP requests go through checkComputeRequest. This shows that it can object.
func TestComputeAPICatchesBadRequests(t *testing.T) {
	const rules = "/compute/v1/projects/example/regions/europe-west1/forwardingRules"
	for _, test := range []struct{ method, url, body, want string }{
		{"POST", rules, `{"name": "a", "IPProtocol": "L3_DEFAULT", "allPorts": true}`, ""},
		{"POST", rules + "z", `{}`, "no such method"},
		{"PUT", rules + "/a", `{}`, "no such method"},
		{"GET", rules + "?colour=red", ``, "no parameter colour"},
		{"GET", rules + "/Capital", ``, "does not match"},
		{"POST", rules, ``, "has a body"},
		{"POST", rules, `{"name": "a", "IPProtocol": "ALL"}`, "not one of"},
		{"POST", rules, `{"name": "a", "ports": [80]}`, "not of type string"},
		{"POST", rules, `{"name": "a", "port": "80"}`, "no field body.port"},
		{"POST", "/compute/v1/projects/example/global/firewalls", `{}`, "body.name is required"},
	} {
		parsed, _ := url.Parse(test.url)
		err := checkComputeRequest(fakecloud.Call{Method: test.method, URL: parsed, Body: []byte(test.body)})
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s %s %s: got %v, want %q", test.method, test.url, test.body, err, test.want)
		}
	}
}
