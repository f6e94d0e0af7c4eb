package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lb-controller/lb-controller/pkg/speaker"
)

func newCleanupCommand() *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove what a speaker left in this node's kernel",
		Long: `Remove the speaker's eBPF programs and maps, the nftables tables named lb-controller, and the conntrack
entries that they translated.

A speaker leaves these when it stops, so that a restart drops no packet. Stop it first: while it
runs, it puts them back. This needs NET_ADMIN and BPF in the node's network namespace, its
/sys/fs/bpf, and no cluster.`,
		Example: "  sudo lb-controller cleanup",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := speaker.Cleanup(); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "This node has no lb-controller rules left.")
			if wait {
				<-cmd.Context().Done()
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "afterwards, stay until SIGTERM, as a DaemonSet's container must")
	return cmd
}
