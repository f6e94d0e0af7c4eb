// Package gcp gives Services Google Cloud's passthrough Network Load Balancers,
// external and internal.
//
// A part is a forwarding rule. The rules of a family share one reserved address,
// and all of a Service's rules share one backend service. Most of these resources
// cannot have labels, so each carries its owner in its description.
package gcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"

	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// Config says where the cluster is.
type Config struct {
	// ClusterName marks this cluster's resources. No other cluster in the project may have it.
	ClusterName string `json:"clusterName"`
	Project     string `json:"project"`
	Region      string `json:"region"`
	// Network and Subnetwork name those of the nodes.
	Network    string `json:"network"`
	Subnetwork string `json:"subnetwork"`
	// NetworkProject is the host project of a Shared VPC. It defaults to Project.
	NetworkProject string `json:"networkProject,omitempty"`
	// NodeTags narrow the firewall rules to instances with one of these network tags.
	NodeTags []string `json:"nodeTags,omitempty"`
	// Endpoint replaces https://compute.googleapis.com/compute/v1/.
	Endpoint string `json:"endpoint,omitempty"`
	// TokenFile holds an access token, to use in place of Application Default Credentials.
	TokenFile string `json:"tokenFile,omitempty"`
}

func (c Config) validate() error {
	return cloud.Invalid("gcp",
		cloud.CheckCluster(c.ClusterName),
		requireName("project", c.Project, "the ID of the nodes' project"),
		requireName("region", c.Region, "the nodes' region, such as europe-west1"),
		requireName("network", c.Network, "the name of the nodes' VPC network"),
		requireName("subnetwork", c.Subnetwork, "the name of the nodes' subnetwork"),
		cloud.CheckEndpoint("endpoint", c.Endpoint, "tokenFile", c.TokenFile != ""))
}

func requireName(field, value, what string) error {
	if strings.Contains(value, "/") {
		return fmt.Errorf("%s %q is a path: set it to %s alone", field, value, what)
	}
	return cloud.Require(field, value, what)
}

func (c Config) networkPath() string {
	return "projects/" + c.NetworkProject + "/global/networks/" + c.Network
}

func (c Config) subnetworkPath() string {
	return "projects/" + c.NetworkProject + "/regions/" + c.Region + "/subnetworks/" + c.Subnetwork
}

func (c Config) regionalPath(collection, name string) string {
	return "projects/" + c.Project + "/regions/" + c.Region + "/" + collection + "/" + name
}

// New returns the provider of the gcp-external and gcp-internal profiles.
func New(ctx context.Context, config Config) (providers.Provider, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	config.NetworkProject = cmp.Or(config.NetworkProject, config.Project)
	var options []option.ClientOption
	if config.Endpoint != "" {
		options = append(options, option.WithEndpoint(strings.TrimSuffix(config.Endpoint, "/")+"/"))
	}
	// Tokens are refreshed under this context for as long as the provider lives.
	ctx = context.WithoutCancel(ctx)
	if config.TokenFile != "" {
		options = append(options, option.WithHTTPClient(oauth2.NewClient(ctx, tokenFile(config.TokenFile))))
	}
	api, err := compute.NewService(ctx, options...)
	if err != nil {
		return nil, fmt.Errorf("cannot make a Compute Engine client: %w. Set GOOGLE_APPLICATION_CREDENTIALS, or run with a service account", err)
	}
	api.UserAgent = "lb-controller"
	return cloud.Provider{
		Cluster: config.ClusterName, Public: "gcp-external", Internal: "gcp-internal", Passthrough: true, Probers: probers,
		Converge: func(ctx context.Context, goal cloud.Goal) ([]providers.Address, error) {
			return (&pass{Config: config, api: api, goal: goal}).converge(ctx)
		},
	}, nil
}

type tokenFile string

func (f tokenFile) Token() (*oauth2.Token, error) {
	token, err := cloud.ReadToken(string(f))
	return &oauth2.Token{AccessToken: token, Expiry: time.Now().Add(time.Minute)}, err
}
