// Package version tells which build is running.
package version

import "runtime/debug"

// release is set by the linker in cmd/kegress/build.sh and the Makefile.
var release string

// String returns the release, the module's version, or "(devel)".
func String() string {
	if info, ok := debug.ReadBuildInfo(); release == "" && ok && info.Main.Version != "" {
		return info.Main.Version
	}
	if release == "" {
		return "(devel)"
	}
	return release
}
