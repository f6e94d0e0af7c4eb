package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/pflag"

	"github.com/lb-controller/lb-controller/internal/cli"
)

func writeCommands(w io.Writer, _ string) error {
	for _, command := range cli.NewCommand().Commands() {
		if command.Hidden {
			continue
		}
		fmt.Fprintf(w, "\n### lb-controller %s\n\n%s.\n\n```sh\n%s\n```\n", command.Name(), command.Short, command.Example)
		if command.HasAvailableFlags() {
			header(w, "Flag", "Default", "Meaning")
		}
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			name, value := "--"+flag.Name, flag.DefValue
			if flag.Shorthand != "" {
				name = "-" + flag.Shorthand + ", " + name
			}
			if slices.Contains([]string{"false", "[]", "0s"}, value) {
				value = ""
			}
			if !flag.Hidden {
				row(w, code(name), code(value), flag.Usage)
			}
		})
	}
	return nil
}
