// Command lb-cloud-controller-manager runs lb-controller as a cloud-controller-manager plugin.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/lb-controller/lb-controller/internal/healthz"
	"github.com/lb-controller/lb-controller/internal/version"
	"github.com/lb-controller/lb-controller/pkg/ccm"
)

const name = "lb-cloud-controller-manager"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	klog.Flush()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	settings, err := newSettings()
	if err != nil {
		return err
	}
	var own cliflag.NamedFlagSets
	metricsAddress := own.FlagSet("lb-controller").String("metrics-address", ":7958", "address of /metrics, /healthz and /readyz, in plain HTTP; empty for none")
	metrics := healthz.NewRegistry()
	log := slog.New(logr.ToSlogHandler(klog.Background()))
	slog.SetDefault(log)

	// With no stock controller to start, nodes and routes are left alone.
	var cloud *ccm.Cloud
	cmd := app.NewCloudControllerManagerCommand(settings, func(*config.CompletedConfig) cloudprovider.Interface {
		if *metricsAddress != "" {
			// A replica that stands by is ready: it is there to take over.
			go healthz.Serve(ctx, *metricsAddress, healthz.Checks{Live: cloud.Live}.Handler(metrics, false), log)
		}
		return cloud
	}, nil, nil, own, ctx.Done())
	cmd.Use, cmd.SilenceUsage, cmd.SilenceErrors = name+" --cloud-provider=lb-controller --cloud-config=FILE", true, true
	cmd.Long = name + ` runs lb-controller's controller with the provider that the cloud config names.
It serves only load balancers: flags for nodes, routes and the stock service controller have no effect.`

	runManager := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if cmd.Flags().Changed("version") {
			fmt.Println(name, version.String())
			return nil
		}
		pluginOptions := ccm.Options{Drivers: drivers, Log: log, Metrics: metrics}
		// The flag's default is the same for every cluster, so it cannot tell them apart.
		if cmd.Flags().Changed("cluster-name") {
			pluginOptions.ClusterName = settings.KubeCloudShared.ClusterName
		}
		if cloud, err = newCloud(ctx, settings.KubeCloudShared.CloudProvider, pluginOptions); err != nil {
			return err
		}
		if err := runManager(cmd, args); err != nil {
			return err
		}
		cloud.Wait()
		return nil
	}
	return cmd.Execute()
}

// newSettings changes the defaults that would collide with the cloud's own manager.
func newSettings() (*options.CloudControllerManagerOptions, error) {
	settings, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		return nil, err
	}
	settings.KubeCloudShared.CloudProvider.Name = ccm.ProviderName
	// The controller elects its leader itself, with the Lease that `lb-controller controller` uses.
	settings.Generic.LeaderElection.LeaderElect = false
	settings.Generic.LeaderElection.ResourceName = name
	settings.SecureServing.BindPort = 0
	if files := filepath.SplitList(os.Getenv("KUBECONFIG")); len(files) == 1 {
		settings.Generic.ClientConnection.Kubeconfig = files[0]
	}
	return settings, nil
}

func newCloud(ctx context.Context, flags *options.CloudProviderOptions, pluginOptions ccm.Options) (*ccm.Cloud, error) {
	switch {
	case flags.Name != ccm.ProviderName:
		return nil, fmt.Errorf("--cloud-provider is %q. Set it to %s, and name the cloud as provider in --cloud-config", flags.Name, ccm.ProviderName)
	case flags.CloudConfigFile == "":
		return nil, errors.New(`--cloud-config is missing. Name a YAML file such as "{provider: metal, namespace: lb-controller}"`)
	}
	file, err := os.ReadFile(flags.CloudConfigFile)
	if err != nil {
		return nil, fmt.Errorf("--cloud-config: %w", err)
	}
	cloud, err := ccm.New(ctx, file, pluginOptions)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flags.CloudConfigFile, err)
	}
	return cloud, nil
}
