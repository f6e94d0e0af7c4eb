// Package version names this build.
package version

import (
	"runtime/debug"
	"sync"
)

// Version is set by the linker in release builds.
var Version string

// String is the release, the module version after "go install", or "devel".
func String() string {
	if Version != "" {
		return Version
	}
	return ofModule()
}

var ofModule = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
})
