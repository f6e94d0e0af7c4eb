package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/status"
)

type statusFlags struct {
	clusterFlags
	metalLBNamespace        string
	output, outputFile, pod string
	wait, watch             bool
	timeout                 time.Duration
}

var statusFormats = []string{"text", "json", "env"}

func newStatusCommand() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status [SERVICE]",
		Short: "Show what serves where, and why not",
		Long: `Show pools and their use, each Service's address, ports, verdict and node, and each node's sessions.
For one Service, given as NAME or NAMESPACE/NAME, show its conditions, its pods, the first thing that is wrong,
and its traffic: the current rates by node and by pod, and when a packet last arrived.

-o env prints a Service's address and ports for an init container. It needs only the right to get that Service.

  LB_ADDRESS                    the first address
  LB_ADDRESS_IPV4, _IPV6        the first of each family, or empty
  LB_ADDRESSES, LB_PORTS        all addresses and all outside ports, separated by commas
  LB_PORT_FIRST, _LAST          the outside ports of the widest entry of the ports annotation
  LB_TARGET_PORT_FIRST, _LAST   the pod's ports for that entry
  LB_PORT_8000_TCP              the outside port or range of the entry whose pod ports start at 8000/tcp`,
		Example: `  lb-controller status
  lb-controller status voip/asterisk --wait --timeout 1m
  lb-controller status voip/asterisk --watch
  lb-controller status rtp -o env --wait --pod rtp-2 --output-file /shared/lb.env`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.check(args); err != nil {
				return exitError{code: 2, err: err}
			}
			return f.run(cmd, args)
		},
	}
	flags := cmd.Flags()
	f.register(cmd, "namespace of the Services; by default all, or for one Service the current one")
	flags.StringVar(&f.metalLBNamespace, "metallb-namespace", "metallb-system", "namespace to read metallb.io objects from; empty to read none")
	flags.StringVarP(&f.output, "output", "o", "text", "text, json or env")
	flags.StringVar(&f.outputFile, "output-file", "", "write to this file in place of standard output")
	flags.StringVar(&f.pod, "pod", "", "with -o env, give an address that reaches this pod, and its slice of each range")
	flags.BoolVar(&f.wait, "wait", false, "wait until the Services are Ready; with -o env, until the address and ports are known")
	flags.BoolVarP(&f.watch, "watch", "w", false, "go on printing one Service's traffic every two seconds")
	flags.DurationVar(&f.timeout, "timeout", 0, "give up, or stop watching, after this long; 0 for never")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(statusFormats, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func (f *statusFlags) check(args []string) error {
	switch {
	case !slices.Contains(statusFormats, f.output):
		return fmt.Errorf("--output %q is not text, json or env", f.output)
	case f.output == "env" && len(args) == 0:
		return errors.New("-o env describes one Service; name it")
	case f.watch && (len(args) == 0 || f.output == "env" || f.outputFile != ""):
		return errors.New("--watch follows one Service, as text or json on standard output; name it")
	case f.pod != "" && f.output != "env":
		return errors.New("--pod goes with -o env")
	}
	return nil
}

func (f *statusFlags) run(cmd *cobra.Command, args []string) error {
	client, current, err := f.connect("status")
	if err != nil {
		return err
	}
	reader := status.Reader{Client: client, MetalLBNamespace: f.metalLBNamespace}
	var key kube.Key
	if len(args) > 0 {
		if key, err = serviceKey(args[0], cmp.Or(f.namespace, current)); err != nil {
			return exitError{code: 2, err: err}
		}
	}
	ctx := cmd.Context()
	if f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.timeout)
		defer cancel()
	}
	var out bytes.Buffer
	show := func() error { return f.show(ctx, reader, key, &out) }
	if f.wait {
		err = status.Wait(ctx, cmd.ErrOrStderr(), show)
	} else {
		err = show()
	}
	switch {
	case err != nil:
		return err
	case f.outputFile != "":
		// The container that reads it may run as another user.
		return os.WriteFile(f.outputFile, out.Bytes(), 0o644)
	}
	if _, err = out.WriteTo(cmd.OutOrStdout()); err != nil || !f.watch {
		return err
	}
	return f.follow(ctx, reader, key, cmd)
}

// follow prints the traffic until ctx ends. It outlasts an absence of the API server, or of the Service.
func (f *statusFlags) follow(ctx context.Context, reader status.Reader, key kube.Key, cmd *cobra.Command) error {
	for ticks := time.Tick(2 * time.Second); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
		one, err := reader.Service(ctx, key)
		if err == nil {
			reader.AddTraffic(ctx, &one)
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			_, err = fmt.Fprintln(cmd.ErrOrStderr(), "Waiting:", printable.Line(err.Error()))
		case f.output == "text":
			_, err = io.WriteString(cmd.OutOrStdout(), one.Update(time.Now()))
		default:
			err = printReport(cmd.OutOrStdout(), f.output, one)
		}
		if err != nil {
			return err
		}
	}
}

// show prints nothing unless it succeeds, so it can be tried again.
func (f *statusFlags) show(ctx context.Context, reader status.Reader, key kube.Key, out io.Writer) error {
	if f.output == "env" {
		lines, err := reader.Env(ctx, key, f.pod)
		if err == nil {
			_, err = io.WriteString(out, lines)
		}
		return err
	}
	if key.Name != "" {
		one, err := reader.Service(ctx, key)
		if err != nil {
			return err
		}
		if one.Ready || !f.wait {
			reader.AddTraffic(ctx, &one)
		}
		return f.print(out, one, one)
	}
	overview, err := reader.Overview(ctx, f.namespace)
	if err != nil {
		return err
	}
	return f.print(out, overview, overview.Services...)
}

func (f *statusFlags) print(out io.Writer, report fmt.Stringer, services ...status.Service) error {
	for _, s := range services {
		if f.wait && !s.Ready {
			return status.Waiting(s.Namespace + "/" + s.Name + ": " + s.Problem)
		}
	}
	return printReport(out, f.output, report)
}
