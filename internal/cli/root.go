// Package cli is the lb-controller command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/version"
)

// exitError ends the program with a given code. With a nil err nothing is printed.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

// NewCommand builds the command tree.
func NewCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "lb-controller",
		Short: "A Kubernetes LoadBalancer controller with port ranges, whole addresses and mixed protocols",
		Example: `  lb-controller plan -f services.yaml --provider all
  lb-controller status voip/asterisk
  lb-controller trace voip/asterisk --from 198.51.100.7 --port 20000/udp`,
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl lb"}
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return exitError{code: 2, err: fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())}
	})
	root.AddCommand(newControllerCommand(), newSpeakerCommand(), newPlanCommand(), newCapabilitiesCommand(),
		newStatusCommand(), newTraceCommand(), newMigrateCommand(), newCleanupCommand(), newHookCommand(), newVersionCommand())
	return root
}

// Main runs the command line and returns its exit code. SIGINT and SIGTERM end the command's context.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := NewCommand().ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	exit := exitError{code: 1, err: err}
	errors.As(err, &exit)
	if exit.err != nil {
		// Later lines are indented, so that none can pass for a message of its own.
		lead := "error: "
		for line := range strings.SplitSeq(strings.TrimRight(exit.err.Error(), "\n"), "\n") {
			fmt.Fprintln(os.Stderr, lead+printable.Line(strings.TrimLeft(line, "\t")))
			lead = "  "
		}
	}
	return exit.code
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  lb-controller version",
		Args:    cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintf(cmd.OutOrStdout(), "lb-controller %s (%s, %s/%s)\n", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
