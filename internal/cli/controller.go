package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lb-controller/lb-controller/internal/controller"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/healthz"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func newControllerCommand() *cobra.Command {
	var shared daemonFlags
	var class, forwarding, nodePorts string
	var takeOver bool
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Decide, allocate and report; one replica leads",
		Example: `  lb-controller controller --namespace lb-system
  lb-controller controller --namespace lb-system --class lb-controller.dev/lb`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options := controller.Options{
				Settings: source.Settings{Class: class, MetalLBNamespace: shared.metalLBNamespace, TakeOverMetalLB: takeOver, Matrix: capabilities.Builtin()},
				Watchdog: controller.NewWatchdog(),
			}
			if options.DefaultForwarding, err = service.ParseForwarding(forwarding); err != nil {
				return exitError{code: 2, err: fmt.Errorf("--default-forwarding: %w", err)}
			}
			if options.NodePortRange, err = ports.ParseRange(nodePorts); err != nil {
				return exitError{code: 2, err: fmt.Errorf("--node-port-range: %w", err)}
			}
			// A replica that stands by is ready: it is there to take over.
			d, err := shared.serve(cmd.Context(), "controller", healthz.Checks{Live: options.Watchdog.Live})
			if err != nil {
				return err
			}
			if options.Client, err = kube.NewClient(d.config, "controller", shared.namespace); err != nil {
				return err
			}
			options.Log, options.Metrics = d.log, d.metrics
			return controller.Run(cmd.Context(), options)
		},
	}
	shared.register(cmd, ":7958")
	flags := cmd.Flags()
	flags.StringVar(&class, "class", "", "serve only this loadBalancerClass; by default lb-controller.dev/lb, and Services with none that no cloud's controller takes")
	flags.BoolVar(&takeOver, "take-over-metallb", false, "use MetalLB's objects even though --class is set, or other Services hold its addresses")
	flags.StringVar(&forwarding, "default-forwarding", "", "nat, direct or proxy, for Services that name no mode and can work with it; by default direct for ranges and mixed protocols, nat where direct cannot carry them and on node addresses, and proxy for the rest")
	flags.StringVar(&nodePorts, "node-port-range", "30000-32767", "the cluster's NodePort range, which is never handed out on node addresses")
	return cmd
}
