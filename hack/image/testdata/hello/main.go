// Command hello prints the version that the linker gave it.
package main

import (
	"os"

	"github.com/lb-controller/lb-controller/internal/version"
)

func main() { _, _ = os.Stdout.WriteString(version.String()) }
