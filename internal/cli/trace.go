package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lb-controller/lb-controller/internal/trace"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

type traceFlags struct {
	clusterFlags
	from, to, port, node, output string
}

func newTraceCommand() *cobra.Command {
	var f traceFlags
	cmd := &cobra.Command{
		Use:   "trace SERVICE --from ADDRESS",
		Short: "Follow one probe to a Service, and say where it stops",
		Long: `Send one TCP SYN or UDP datagram in a client's name, and follow it: the plan, the announcement, the source ranges,
the entry node, the steering, the pod's node, the pod and the answer. The first step that fails ends the trace, with
the node, the cause and the cure. Neither the probe nor its answer leaves the cluster.

The exit code is 0 if the probe got through, and else 1. A UDP probe has got through when it reaches the pod and no
ICMP error comes back.`,
		Example: `  lb-controller trace voip/asterisk --from 198.51.100.7 --port 20000/udp
  lb-controller trace web --from 2001:db8::7 --port 443 -o json`,
		Args: cobra.ExactArgs(1),
		RunE: f.run,
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	f.register(cmd, "namespace of the Service; by default the current one")
	flags := cmd.Flags()
	flags.StringVar(&f.from, "from", "", "address of the client, outside the cluster (required)")
	flags.StringVar(&f.port, "port", "", "outside port, such as 20000/udp or 443/tcp; by default the Service's first")
	flags.StringVar(&f.to, "to", "", "which of the Service's addresses; by default the first of the client's family")
	flags.StringVar(&f.node, "node", "", "node at which the probe enters; by default the one that announces")
	flags.StringVarP(&f.output, "output", "o", "text", "text or json")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func (f *traceFlags) run(cmd *cobra.Command, args []string) error {
	request, err := f.request()
	if err != nil {
		return err
	}
	client, current, err := f.connect("trace")
	if err != nil {
		return err
	}
	key, err := serviceKey(args[0], cmp.Or(f.namespace, current))
	if err != nil {
		return err
	}
	result, err := trace.Follow(cmd.Context(), client, key, request)
	if err == nil {
		err = printReport(cmd.OutOrStdout(), f.output, result)
	}
	if err == nil && !result.GotThrough {
		return exitError{code: 1}
	}
	return err
}

func (f *traceFlags) request() (r trace.Request, err error) {
	if f.output != "text" && f.output != "json" {
		return r, fmt.Errorf("--output %q is not text or json", f.output)
	}
	if r.Node = f.node; f.from == "" {
		return r, errors.New("name the client with --from, such as --from 198.51.100.7")
	}
	if r.Client, err = parseHost("--from", f.from); err == nil && f.to != "" {
		r.Address, err = parseHost("--to", f.to)
	}
	if err != nil || f.port == "" {
		return r, err
	}
	number, protocol, _ := strings.Cut(f.port, "/")
	port, err := strconv.ParseUint(strings.TrimSpace(number), 10, 16)
	r.Port, r.Protocol = uint16(port), ports.Protocol(strings.ToUpper(strings.TrimSpace(protocol)))
	if err != nil || port == 0 || r.Protocol != "" && r.Protocol != ports.TCP && r.Protocol != ports.UDP {
		return r, fmt.Errorf("--port %q is not one port of TCP or UDP, such as 20000/udp or 443/tcp", f.port)
	}
	return r, nil
}

func parseHost(flag, text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(strings.Trim(text, " []"))
	if ip = ip.Unmap(); err != nil || !ip.IsGlobalUnicast() || ip.Zone() != "" {
		return ip, fmt.Errorf("%s %q is not the address of one host, such as 198.51.100.7 or 2001:db8::7", flag, text)
	}
	return ip, nil
}
