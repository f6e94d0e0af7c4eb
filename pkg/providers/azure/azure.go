// Package azure gives Services frontends on Azure's Standard Load Balancer, public and internal.
//
// A machine can be behind only one balancer of each kind, so all Services share
// those two, and the nodes' network security group. A Service owns what has its
// name prefix inside them, and changes them only under their ETag. A part is a
// frontend, and its rules have floating IP, so nodes see the Service's own address.
package azure

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	azcloud "github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	network "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// Config says where the cluster is.
type Config struct {
	// ClusterName marks this cluster's resources. No other cluster in the resource group may have it.
	ClusterName  string `json:"clusterName"`
	Subscription string `json:"subscription"`
	// ResourceGroup holds the balancers and the public addresses.
	ResourceGroup string `json:"resourceGroup"`
	Location      string `json:"location"`
	// VirtualNetwork, Subnet and SecurityGroup name those of the nodes.
	VirtualNetwork string `json:"virtualNetwork"`
	Subnet         string `json:"subnet"`
	SecurityGroup  string `json:"securityGroup"`
	// NetworkResourceGroup holds the virtual network, and SecurityGroupResourceGroup
	// the security group. Both default to ResourceGroup.
	NetworkResourceGroup       string `json:"networkResourceGroup,omitempty"`
	SecurityGroupResourceGroup string `json:"securityGroupResourceGroup,omitempty"`
	// LoadBalancer and InternalLoadBalancer name the balancers, which are made if
	// need be. They default to ClusterName, and to that with "-internal".
	LoadBalancer         string `json:"loadBalancer,omitempty"`
	InternalLoadBalancer string `json:"internalLoadBalancer,omitempty"`
	// Endpoint replaces https://management.azure.com.
	Endpoint string `json:"endpoint,omitempty"`
	// TokenFile holds an access token, to use in place of DefaultAzureCredential.
	TokenFile string `json:"tokenFile,omitempty"`
}

var resourceName = regexp.MustCompile(`^[^/\s]*$`)

func (c Config) validate() error {
	require := func(field, value, what string) error {
		if !resourceName.MatchString(value) {
			return fmt.Errorf("%s %q has a slash or a space: set it to %s", field, value, what)
		}
		return cloud.Require(field, value, what)
	}
	faults := []error{
		cloud.CheckCluster(c.ClusterName),
		require("subscription", c.Subscription, "the subscription's ID"),
		require("resourceGroup", c.ResourceGroup, "the name of the group that is to hold the load balancers"),
		require("location", c.Location, "the nodes' region, such as westeurope"),
		require("virtualNetwork", c.VirtualNetwork, "the name of the nodes' virtual network"),
		require("subnet", c.Subnet, "the name of the nodes' subnet"),
		require("securityGroup", c.SecurityGroup, "the name of the nodes' network security group"),
		cloud.CheckEndpoint("endpoint", c.Endpoint, "tokenFile", c.TokenFile != ""),
	}
	if c.LoadBalancer != "" && strings.EqualFold(c.LoadBalancer, c.InternalLoadBalancer) {
		faults = append(faults, fmt.Errorf("loadBalancer and internalLoadBalancer are both %q: a balancer is of one kind, so name two", c.LoadBalancer))
	}
	return cloud.Invalid("azure", faults...)
}

func (c Config) id(group string, path ...string) string {
	return "/subscriptions/" + c.Subscription + "/resourceGroups/" + group + "/providers/Microsoft.Network/" + strings.Join(path, "/")
}

// driver is what the Services share.
type driver struct {
	Config
	addresses      *network.PublicIPAddressesClient
	balancers      *network.LoadBalancersClient
	pools          *network.LoadBalancerBackendAddressPoolsClient
	securityGroups *network.SecurityGroupsClient
	// The turns spare this process's Services from refusing each other's writes.
	public, internal, firewall turn
}

// New returns the provider of the azure-public and azure-internal profiles.
func New(_ context.Context, config Config) (providers.Provider, error) {
	config.NetworkResourceGroup = cmp.Or(config.NetworkResourceGroup, config.ResourceGroup)
	config.SecurityGroupResourceGroup = cmp.Or(config.SecurityGroupResourceGroup, config.ResourceGroup)
	config.LoadBalancer = cmp.Or(config.LoadBalancer, config.ClusterName)
	config.InternalLoadBalancer = cmp.Or(config.InternalLoadBalancer, config.ClusterName+"-internal")
	if err := config.validate(); err != nil {
		return nil, err
	}
	var credential azcore.TokenCredential = tokenFile(config.TokenFile)
	if config.TokenFile == "" {
		var err error
		if credential, err = azidentity.NewDefaultAzureCredential(nil); err != nil {
			return nil, fmt.Errorf("cannot find Azure credentials: %w. Give the Pod a workload identity, or set the AZURE_* environment", err)
		}
	}
	factory, err := network.NewClientFactory(config.Subscription, credential, config.clientOptions())
	if err != nil {
		return nil, fmt.Errorf("cannot make an Azure client: %w", err)
	}
	d := &driver{
		Config:    config,
		addresses: factory.NewPublicIPAddressesClient(), balancers: factory.NewLoadBalancersClient(),
		pools: factory.NewLoadBalancerBackendAddressPoolsClient(), securityGroups: factory.NewSecurityGroupsClient(),
		public: newTurn(), internal: newTurn(), firewall: newTurn(),
	}
	return cloud.Provider{
		Cluster: config.ClusterName, Public: "azure-public", Internal: "azure-internal", Passthrough: true,
		Converge: func(ctx context.Context, goal cloud.Goal) ([]providers.Address, error) {
			return (&pass{driver: d, goal: goal, prefix: goal.Owner.Prefix()}).converge(ctx)
		},
	}, nil
}

func (c Config) clientOptions() *arm.ClientOptions {
	options := &arm.ClientOptions{DisableRPRegistration: true}
	options.Telemetry.ApplicationID = "lb-controller"
	options.Retry = policy.RetryOptions{MaxRetries: cloud.Attempts - 1, RetryDelay: cloud.Tick}
	options.PerCallPolicies = []policy.Policy{preconditions{}}
	if c.Endpoint != "" {
		options.Cloud.Services = map[azcloud.ServiceName]azcloud.ServiceConfiguration{azcloud.ResourceManager: {Endpoint: c.Endpoint, Audience: c.Endpoint}}
		options.InsecureAllowCredentialWithHTTP = c.TokenFile != ""
	}
	return options
}

type tokenFile string

func (f tokenFile) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := cloud.ReadToken(string(f))
	return azcore.AccessToken{Token: token, ExpiresOn: time.Now().Add(time.Minute)}, err
}

// preconditions sends the ETag that a write depends on, which the SDK never does.
type preconditions struct{}

type etagKey struct{}

// unchanged makes a write depend on the ETag that was read or, with none, on there being no such object.
func unchanged(ctx context.Context, etag *string) context.Context {
	return context.WithValue(ctx, etagKey{}, cloud.Value(etag))
}

func (preconditions) Do(request *policy.Request) (*http.Response, error) {
	raw := request.Raw()
	if etag, found := raw.Context().Value(etagKey{}).(string); found && raw.Method != http.MethodGet {
		if etag == "" {
			raw.Header.Set("If-None-Match", "*")
		} else {
			raw.Header.Set("If-Match", etag)
		}
	}
	return request.Next()
}
