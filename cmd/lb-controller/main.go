// Command lb-controller is the controller, the speaker, and the user's commands.
package main

import (
	"os"

	"github.com/lb-controller/lb-controller/internal/cli"
)

func main() { os.Exit(cli.Main()) }
