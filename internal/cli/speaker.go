package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/lb-controller/lb-controller/internal/healthz"
	"github.com/lb-controller/lb-controller/pkg/speaker"
)

func newSpeakerCommand() *cobra.Command {
	var (
		daemonFlags  daemonFlags
		options      speaker.Options
		clusterCIDRs []string
	)
	cmd := &cobra.Command{
		Use:   "speaker",
		Short: "Forward and announce on one node",
		Long: `Forward and announce on one node. It needs the host's network, NET_ADMIN and NET_RAW,
and for direct mode BPF and /sys/fs/bpf.
When it ends it leaves its rules in place, so that a restart loses no packet.`,
		Example: "  lb-controller speaker --namespace lb-system --node-name node-1",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkSpeakerFlags(&options, clusterCIDRs); err != nil {
				return exitError{code: 2, err: err}
			}
			options.Health = new(speaker.Health)
			d, err := daemonFlags.serve(cmd.Context(), "speaker", healthz.Checks{Live: options.Health.Live, Ready: options.Health.Ready})
			if err != nil {
				return err
			}
			options.Config, options.Log, options.Registerer = d.config, d.log, d.metrics
			options.Namespace = daemonFlags.namespace
			return speaker.Run(cmd.Context(), options)
		},
	}
	daemonFlags.register(cmd, ":7957")
	flags := cmd.Flags()
	flags.StringVar(&options.Node, "node-name", "", "name of this node's Node object (required)")
	flags.StringSliceVar(&clusterCIDRs, "cluster-cidrs", nil, "pod and Service CIDRs to add to those found in Kubernetes', Calico's and Cilium's objects")
	flags.BoolVar(&options.IgnoreExcludeLabel, "ignore-exclude-lb", false, "announce even if the node has the exclude-from-external-load-balancers label")
	flags.DurationVar(&options.FailoverTime, "failover-time", speaker.DefaultFailoverTime, "how long a dead node goes unnoticed; grows beyond 32 nodes; give every speaker the same")
	flags.DurationVar(&options.RestartHold, "restart-hold", speaker.DefaultRestartHold, "how long the node keeps its addresses while this speaker restarts; 0 hands them over")
	cobra.CheckErr(flags.MarkDeprecated("metallb-namespace", "only the controller reads MetalLB's objects"))
	cobra.CheckErr(cmd.MarkFlagRequired("node-name"))
	return cmd
}

func checkSpeakerFlags(options *speaker.Options, clusterCIDRs []string) error {
	switch {
	case options.Node == "":
		return errors.New("--node-name is empty; give the name that `kubectl get nodes` shows")
	case options.FailoverTime < 100*time.Millisecond || options.FailoverTime > 10*time.Second:
		return fmt.Errorf("--failover-time %s is not from 100ms to 10s", options.FailoverTime)
	case options.RestartHold < 0 || options.RestartHold > time.Hour:
		return fmt.Errorf("--restart-hold %s is not from 0 to 1h", options.RestartHold)
	case options.RestartHold == 0:
		options.RestartHold = -1
	}
	for _, text := range clusterCIDRs {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return fmt.Errorf("--cluster-cidrs: %q is not a CIDR such as 10.244.0.0/16", text)
		}
		options.ClusterCIDRs = append(options.ClusterCIDRs, prefix.Masked())
	}
	return nil
}
