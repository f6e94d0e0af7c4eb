package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lb-controller/lb-controller/internal/matrix"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

func newCapabilitiesCommand() *cobra.Command {
	var profileFiles []string
	var output string
	cmd := &cobra.Command{
		Use:   "capabilities [PROFILE...]",
		Short: "Show what each provider's load balancer can carry",
		Example: `  lb-controller capabilities
  lb-controller capabilities aws-nlb`,
		ValidArgsFunction: completeProfiles,
		RunE: func(cmd *cobra.Command, names []string) error {
			write := matrix.WriteDetails
			if len(names) == 0 {
				names, write = []string{"all"}, matrix.WriteOverview
			}
			switch output {
			case "table":
			case "json":
				write = matrix.WriteJSON
			case "markdown":
				write = matrix.WriteMarkdown
			default:
				return exitError{code: 2, err: fmt.Errorf("--output %q is not table, json or markdown", output)}
			}
			profiles, err := chooseProfiles(names, profileFiles)
			if err != nil {
				return exitError{code: 2, err: err}
			}
			return write(cmd.OutOrStdout(), profiles)
		},
	}
	addProfilesFlag(cmd, &profileFiles)
	cmd.Flags().StringVarP(&output, "output", "o", "table", "table, json or markdown")
	return cmd
}

func addProfilesFlag(cmd *cobra.Command, files *[]string) {
	cmd.Flags().StringArrayVar(files, "profiles", nil, "YAML file that changes a profile's facts, such as a quota, or adds a profile; repeats")
}

// chooseProfiles finds the named profiles, each once, after laying the files over the built-in ones.
func chooseProfiles(names, files []string) ([]capabilities.Profile, error) {
	known := capabilities.Builtin()
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("--profiles: %w", err)
		}
		if known, err = known.Load(data); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
	}
	var chosen []capabilities.Profile
	for _, name := range names {
		some := known.Profiles()
		if name = strings.ToLower(strings.TrimSpace(name)); name != "all" {
			profile, err := known.Profile(name)
			if err != nil {
				return nil, fmt.Errorf("%w, or all", err)
			}
			some = []capabilities.Profile{profile}
		}
		for _, profile := range some {
			if !slices.ContainsFunc(chosen, func(p capabilities.Profile) bool { return p.Name() == profile.Name() }) {
				chosen = append(chosen, profile)
			}
		}
	}
	return chosen, nil
}

func completeProfiles(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	names := []cobra.Completion{"all"}
	for _, profile := range capabilities.Builtin().Profiles() {
		names = append(names, cobra.CompletionWithDesc(profile.Name(), profile.Title()))
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
