package ccm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/lb-controller/lb-controller/internal/controller"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

const metal = "metal"

// Driver makes a cloud's provider from that cloud's section of the cloud config,
// as JSON. The section always has the key clusterName.
type Driver func(ctx context.Context, section []byte) (providers.Provider, error)

// DriverOf makes a Driver of a constructor whose Config is a struct with JSON tags.
func DriverOf[Config any](construct func(context.Context, Config) (providers.Provider, error)) Driver {
	return func(ctx context.Context, section []byte) (providers.Provider, error) {
		var config Config
		if err := decodeStrictly(section, &config); err != nil {
			return nil, err
		}
		return construct(ctx, config)
	}
}

// config is the cloud config file, as docs/plugin.md describes it.
type config struct {
	Provider          string          `json:"provider"`
	Namespace         string          `json:"namespace"`
	Class             string          `json:"class"`
	ClusterName       string          `json:"clusterName"`
	DefaultForwarding string          `json:"defaultForwarding"`
	MetalLBNamespace  string          `json:"metalLBNamespace"`
	TakeOverMetalLB   bool            `json:"takeOverMetalLB"`
	NodePortRange     string          `json:"nodePortRange"`
	CloudNodePorts    string          `json:"cloudNodePorts"`
	Profiles          json.RawMessage `json:"profiles"`

	// section is the part of the file under the provider's name.
	section map[string]json.RawMessage
}

func parseConfig(file []byte, drivers map[string]Driver) (*config, error) {
	data, err := yaml.YAMLToJSONStrict(file)
	if err != nil {
		return nil, fmt.Errorf("this is not valid YAML: %s", strings.TrimPrefix(err.Error(), "yaml: "))
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) != nil {
		return nil, errors.New(`expected YAML fields, such as "provider: metal"`)
	}
	sections := map[string]json.RawMessage{}
	for name := range drivers {
		if section, given := fields[name]; given {
			sections[name] = section
			delete(fields, name)
		}
	}
	if data, err = json.Marshal(fields); err != nil {
		return nil, err
	}
	c := &config{MetalLBNamespace: "metallb-system", NodePortRange: "30000-32767"}
	if err := decodeStrictly(data, c); err != nil {
		return nil, err
	}

	names := append([]string{metal}, slices.Sorted(maps.Keys(drivers))...)
	switch {
	case !slices.Contains(names, c.Provider):
		return nil, fmt.Errorf("provider is %q. Set it to one of %s", c.Provider, strings.Join(names, ", "))
	case len(validation.IsDNS1123Label(c.Namespace)) > 0:
		return nil, fmt.Errorf("namespace is %q. Set it to the namespace that the speakers run in", c.Namespace)
	case c.Class != "" && len(validation.IsQualifiedName(c.Class)) > 0:
		return nil, fmt.Errorf("class is %q, which no Service can have. Write one such as lb-controller.dev/lb", c.Class)
	}
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		if name != c.Provider {
			return nil, fmt.Errorf("there is a section %s, but provider is %s. Remove the section, or change provider", name, c.Provider)
		}
		if json.Unmarshal(sections[name], &c.section) != nil {
			return nil, fmt.Errorf("%s must hold the driver's fields", name)
		}
	}
	return c, nil
}

var lineNumber = regexp.MustCompile(`^line \d+: `)

func (c *config) controllerOptions() (options controller.Options, err error) {
	options.Class, options.MetalLBNamespace, options.TakeOverMetalLB = c.Class, c.MetalLBNamespace, c.TakeOverMetalLB
	if c.Provider != metal {
		options.MetalLBNamespace = ""
	}
	if options.DefaultForwarding, err = service.ParseForwarding(c.DefaultForwarding); err != nil {
		return options, fmt.Errorf("defaultForwarding: %w", err)
	}
	if options.NodePortRange, err = ports.ParseRange(c.NodePortRange); err != nil {
		return options, fmt.Errorf("nodePortRange: %w", err)
	}
	if c.CloudNodePorts != "" {
		if options.CloudNodePorts, err = ports.ParseRange(c.CloudNodePorts); err != nil {
			return options, fmt.Errorf("cloudNodePorts: %w", err)
		}
	}
	if options.Matrix, err = capabilities.Builtin().Load(c.Profiles); err != nil {
		// The line would be that of the JSON, not of the file.
		return options, fmt.Errorf("profiles: %s", lineNumber.ReplaceAllString(err.Error(), ""))
	}
	return options, nil
}

// newProvider returns nil for bare metal, which the controller runs itself.
func (c *config) newProvider(ctx context.Context, options Options) (providers.Provider, error) {
	if c.Provider == metal {
		return nil, nil
	}
	const key = "clusterName"
	var inSection string
	if given := c.section[key]; given != nil && json.Unmarshal(given, &inSection) != nil {
		return nil, fmt.Errorf("%s.%s must be a string", c.Provider, key)
	}
	name := cmp.Or(c.ClusterName, inSection, options.ClusterName)
	switch {
	case name == "":
		return nil, errors.New(key + " is missing. Set it to a name that no other cluster in the cloud account has, and never change it: it marks which load balancers are this cluster's")
	case inSection != "" && inSection != name:
		return nil, fmt.Errorf("%s is %q, but %s.%[1]s is %[4]q. Remove one of them", key, name, c.Provider, inSection)
	case options.ClusterName != "" && options.ClusterName != name:
		return nil, fmt.Errorf("%s is %q, but --cluster-name is %q. Remove one of them", key, name, options.ClusterName)
	}
	section := map[string]any{}
	for field, value := range c.section {
		section[field] = value
	}
	section[key] = name
	data, err := json.Marshal(section)
	if err != nil {
		return nil, err
	}
	provider, err := options.Drivers[c.Provider](ctx, data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.Provider, err)
	}
	return provider, nil
}

// decodeStrictly never repeats a value in its error, since it may be a password.
func decodeStrictly[T any](data []byte, into *T) error {
	unknown, err := strictjson.UnmarshalStrict(data, into, strictjson.DisallowUnknownFields)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		found, _, _ := strings.Cut(mistyped.Value, " ")
		kinds := map[reflect.Kind]string{reflect.String: "string", reflect.Bool: "bool", reflect.Slice: "list", reflect.Map: "mapping", reflect.Struct: "mapping"}
		found = cmp.Or(map[string]string{"array": "list", "object": "mapping"}[found], found)
		return fmt.Errorf("%s must be a %s, not a %s", mistyped.Field, cmp.Or(kinds[mistyped.Type.Kind()], "number"), found)
	}
	if err != nil || len(unknown) == 0 {
		return err
	}
	var known []string
	if t := reflect.TypeFor[T](); t.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				known = append(known, name)
			}
		}
	}
	return fmt.Errorf("%w. The fields are %s", unknown[0], strings.Join(known, ", "))
}
