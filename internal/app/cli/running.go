package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/running"
)

// runningSources returns the sources of the sidecar that runs in this container,
// with the flags of given laid over them. It moves to that sidecar's directory.
func runningSources(given *pflag.FlagSet) (sources config.Sources, err error) {
	processes, err := running.Find()
	if err != nil {
		return sources, fmt.Errorf("--running: %w", err)
	}
	processes = slices.DeleteFunc(processes, func(p running.Process) bool {
		args := commandLine(p.Args)
		return len(args) == 0 || !slices.Contains(config.Presets, config.Preset(args[0]))
	})
	switch len(processes) {
	case 0:
		return sources, errors.New("--running: no sidecar runs in this container, as this user and from this binary; with kubectl exec, name its container with -c")
	case 1:
	default:
		return sources, fmt.Errorf("--running: %d sidecars run here, as processes %d and %d; give the flags of one instead", len(processes), processes[0].PID, processes[1].PID)
	}
	p := processes[0]
	args := commandLine(p.Args)
	sources = config.Sources{Preset: config.Preset(args[0]), Environ: p.Environ}
	its := config.New(sources.Preset).Flags()
	if its.Parse(args[1:]) != nil {
		return sources, fmt.Errorf("--running: the arguments of process %d cannot be read", p.PID) // the error may quote one
	}
	sources.Parsed = pflag.NewFlagSet("", pflag.ContinueOnError)
	given.Visit(sources.Parsed.AddFlag)
	sources.Parsed.AddFlagSet(its)
	// Go and client-go read these for themselves.
	for _, name := range []string{"SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"} {
		var value string
		if i := slices.IndexFunc(p.Environ, func(pair string) bool { return strings.HasPrefix(pair, name+"=") }); i >= 0 {
			value = p.Environ[i][len(name)+1:]
		}
		err = cmp.Or(err, os.Setenv(name, value))
	}
	return sources, cmp.Or(err, os.Chdir(p.Dir))
}
