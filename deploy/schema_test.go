package deploy_test

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

type schema struct {
	Properties map[string]schema `json:"properties"`
	Items      *schema           `json:"items"`
}

// The chart's schema refuses fields that it does not know, so it must follow the API.
func TestTheValuesTakeEveryFieldOfASpec(t *testing.T) {
	text, err := os.ReadFile("chart/values.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	var values schema
	if err := json.Unmarshal(text, &values); err != nil {
		t.Fatal(err)
	}
	bgp := values.Properties["bgp"].Properties
	withoutEffect := []string{"disableMP", "echoInterval", "echoMode"}
	for spec, value := range map[reflect.Type]*schema{
		reflect.TypeFor[v1beta1.BGPPeerSpec]():          bgp["peers"].Items,
		reflect.TypeFor[v1beta1.BFDProfileSpec]():       bgp["bfdProfiles"].Items,
		reflect.TypeFor[v1beta1.BGPAdvertisementSpec](): new(bgp["advertisement"]),
	} {
		for _, field := range reflect.VisibleFields(spec) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if _, known := value.Properties[name]; !known && name != "" && !slices.Contains(withoutEffect, name) {
				t.Errorf("the chart refuses %s of a %s", name, spec.Name())
			}
		}
	}
}
