// Package aws gives Services AWS Network Load Balancers.
//
// The parts of one index are one balancer, which is dualstack if one of them is
// IPv6. It has a security group of its own, and for each port number a listener
// and a target group of instances. The nodes' security group admits that of the
// balancer, and such a rule belongs to whoever owns the group that it names.
package aws

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// Config says where the cluster is.
type Config struct {
	// ClusterName marks this cluster's resources. No other cluster in the account may have it.
	ClusterName string `json:"clusterName"`
	Region      string `json:"region"`
	// VPC is the ID of the nodes' VPC.
	VPC string `json:"vpc"`
	// Subnets are where internet-facing balancers go, and InternalSubnets where
	// internal ones do: one ID for each zone that has nodes. One list may be empty.
	Subnets         []string `json:"subnets,omitempty"`
	InternalSubnets []string `json:"internalSubnets,omitempty"`
	// NodeSecurityGroup is the ID of a group that every node has. Node ports are opened in it.
	NodeSecurityGroup string `json:"nodeSecurityGroup"`
	// Endpoint replaces the addresses of both APIs, EC2 and Elastic Load Balancing.
	Endpoint string `json:"endpoint,omitempty"`
	// AccessKeyID and SecretAccessKey replace the SDK's default credential chain.
	AccessKeyID     string `json:"accessKeyID,omitempty"`
	SecretAccessKey string `json:"secretAccessKey,omitempty"`
}

func (c Config) validate() error {
	faults := []error{
		cloud.CheckCluster(c.ClusterName),
		cloud.Require("region", c.Region, "the nodes' region, such as eu-west-1"),
		requireID("vpc", c.VPC, "vpc-", "the ID of the nodes' VPC"),
		requireID("nodeSecurityGroup", c.NodeSecurityGroup, "sg-", "the ID of a security group that every node has"),
		cloud.CheckEndpoint("endpoint", c.Endpoint, "accessKeyID and secretAccessKey", c.AccessKeyID != ""),
	}
	if len(c.Subnets)+len(c.InternalSubnets) == 0 {
		faults = append(faults, errors.New("subnets and internalSubnets are both missing: list in one of them a subnet ID for each zone"))
	}
	for _, subnet := range c.Subnets {
		faults = append(faults, requireID("subnets", subnet, "subnet-", "subnet IDs"))
	}
	for _, subnet := range c.InternalSubnets {
		faults = append(faults, requireID("internalSubnets", subnet, "subnet-", "subnet IDs"))
	}
	if (c.AccessKeyID == "") != (c.SecretAccessKey == "") {
		faults = append(faults, errors.New("accessKeyID and secretAccessKey go together: set both, or neither for the SDK's default credentials"))
	}
	return cloud.Invalid("aws", faults...)
}

func requireID(field, value, prefix, what string) error {
	if value != "" && !strings.HasPrefix(value, prefix) {
		return fmt.Errorf("%s has %q, which does not start with %q: set it to %s", field, value, prefix, what)
	}
	return cloud.Require(field, value, what)
}

// New returns the provider of the aws-nlb profile.
func New(ctx context.Context, config Config) (providers.Provider, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	sdk := aws.Config{Region: config.Region, Credentials: credentials.NewStaticCredentialsProvider(config.AccessKeyID, config.SecretAccessKey, "")}
	if config.AccessKeyID == "" {
		var err error
		if sdk, err = awsconfig.LoadDefaultConfig(ctx, awsconfig.WithRegion(config.Region)); err != nil {
			return nil, fmt.Errorf("cannot load the AWS SDK's configuration: %w. Check the AWS_* environment and the files that it names", err)
		}
	}
	if config.Endpoint != "" {
		sdk.BaseEndpoint = &config.Endpoint
	}
	sdk.AppID, sdk.Retryer = "lb-controller", newRetryer
	ec2Client, elbClient := ec2.NewFromConfig(sdk), elb.NewFromConfig(sdk)
	return cloud.Provider{
		Cluster: config.ClusterName, Public: "aws-nlb", Internal: "aws-nlb",
		Converge: func(ctx context.Context, goal cloud.Goal) ([]providers.Address, error) {
			return (&pass{Config: config, ec2: ec2Client, elb: elbClient, goal: goal}).converge(ctx)
		},
	}, nil
}

func newRetryer() aws.Retryer {
	return retry.NewStandard(func(options *retry.StandardOptions) {
		options.MaxAttempts = cloud.Attempts
		options.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) { return cloud.Backoff(attempt), nil })
		// With a budget for retries, one Service's trouble would hide the cause of the next one's.
		options.RateLimiter = ratelimit.None
	})
}
