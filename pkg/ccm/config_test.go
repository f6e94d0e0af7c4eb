package ccm

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/internal/testenv"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

type skyConfig struct {
	ClusterName string   `json:"clusterName"`
	Region      string   `json:"region"`
	Subnets     []string `json:"subnets,omitempty"`
}

type sky struct {
	providers.Provider
	skyConfig
}

func newSky(_ context.Context, config skyConfig) (providers.Provider, error) {
	if config.Region == "" {
		return nil, errors.New("region is missing")
	}
	return sky{skyConfig: config}, nil
}

var testDrivers = map[string]Driver{"sky": DriverOf(newSky), "fog": DriverOf(newSky)}

func TestConfigReachesTheControllerAndTheDriver(t *testing.T) {
	cloud, err := New(t.Context(), []byte(`
provider: sky
namespace: lb
class: lb-controller.dev/lb
defaultForwarding: nat
nodePortRange: 31000-31999
cloudNodePorts: 12000-12999
profiles:
  aws-nlb: {maxParts: 7}
sky: {region: north}
`), Options{Drivers: testDrivers, ClusterName: "prod"})
	if err != nil {
		t.Fatal(err)
	}
	o := cloud.options
	if driver := o.Provider.(sky); driver.Region != "north" || driver.ClusterName != "prod" {
		t.Errorf("the driver got %+v", driver.skyConfig)
	}
	if cloud.namespace != "lb" || o.Class != "lb-controller.dev/lb" || o.DefaultForwarding != capabilities.NAT ||
		o.NodePortRange != (ports.Range{First: 31000, Last: 31999}) || o.CloudNodePorts != (ports.Range{First: 12000, Last: 12999}) {
		t.Errorf("the controller got %+v", o)
	}
	profile, _ := o.Matrix.Profile("aws-nlb")
	for _, fact := range profile.Facts() {
		if fact.Key == "maxParts" && fact.Value != "7" {
			t.Errorf("the quota is %s", fact.Value)
		}
	}
}

func TestMetalNeedsNoDriver(t *testing.T) {
	cloud, err := New(t.Context(), []byte(`{"provider": "metal", "namespace": "lb", "profiles": null}`), Options{})
	if err != nil || cloud.options.Provider != nil || cloud.options.MetalLBNamespace != "metallb-system" {
		t.Fatalf("got %+v, %v", cloud, err)
	}
	if _, offered := cloud.LoadBalancer(); offered {
		t.Error("the stock service controller would be a second writer of status")
	}
}

func TestBadConfigNamesTheFieldAndTheCure(t *testing.T) {
	const onMetal, onSky = "provider: metal\nnamespace: lb\n", "provider: sky\nnamespace: lb\nclusterName: prod\n"
	for file, want := range map[string]string{
		"":                                            `provider is "". Set it to one of metal, fog, sky`,
		"[Global]\nregion = north":                    "YAML",
		"provider: metal":                             "Set it to the namespace that the speakers run in",
		onMetal + "provider: sky":                     `line 3: key "provider" already set`,
		onMetal + "Class: x":                          `unknown field "Class". The fields are provider, namespace, class,`,
		onMetal + "class: not a class":                "no Service can have",
		onMetal + "sky: {}":                           "there is a section sky, but provider is metal",
		onMetal + "defaultForwarding: dsr":            "defaultForwarding: ",
		onMetal + "nodePortRange: 2-1":                `nodePortRange: "2-1" runs backwards`,
		onMetal + "cloudNodePorts: x":                 "cloudNodePorts: ",
		onMetal + "profiles: {aws-nlb: {maxPart: 1}}": "profiles: aws-nlb.maxPart: unknown fact",
		"provider: sky\nnamespace: lb":                "clusterName is missing",
		onSky:                                         "sky: region is missing",
		onSky + "sky: north":                          "sky must hold the driver's fields",
		onSky + "sky: {regoin: north}":                `sky: unknown field "regoin". The fields are clusterName, region, subnets`,
		onSky + "sky: {subnets: a}":                   "sky: subnets must be a list, not a string",
		onSky + "sky: {clusterName: other}":           `clusterName is "prod", but sky.clusterName is "other"`,
	} {
		if _, err := New(t.Context(), []byte(file), Options{Drivers: testDrivers}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", file, err, want)
		}
	}
	if _, err := New(t.Context(), []byte(onSky), Options{Drivers: testDrivers, ClusterName: "test"}); err == nil || !strings.Contains(err.Error(), "--cluster-name") {
		t.Errorf("two cluster names gave %v", err)
	}
}

func TestOnlyThePluginBinaryLinksCloudSDKs(t *testing.T) {
	goCommand := testenv.Program(t, "go")
	sdks := []string{"github.com/aws/", "github.com/Azure/azure-sdk-for-go", "google.golang.org/api/", "github.com/gophercloud/"}
	for dir, want := range map[string]bool{".": false, "../../cmd/lb-controller": false, "../../cmd/lb-cloud-controller-manager": true} {
		linked, err := exec.CommandContext(t.Context(), goCommand, "list", "-deps", dir).CombinedOutput()
		if err != nil {
			t.Fatalf("go list %s: %v\n%s", dir, err, linked)
		}
		for _, sdk := range sdks {
			if got := strings.Contains(string(linked), "\n"+sdk); got != want {
				t.Errorf("%s links %s: %t, want %t", dir, sdk, got, want)
			}
		}
	}
}
