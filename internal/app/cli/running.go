package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/running"
)

// sidecars lists those that run in this container.
func sidecars() ([]running.Process, error) {
	processes, err := running.Find()
	return slices.DeleteFunc(processes, func(p running.Process) bool {
		cmd, _ := sidecarCommand(p)
		return cmd == nil
	}), err
}

// ofItsReader returns the settings in force in the sidecar that has read the same config file, if one runs here.
func ofItsReader(sources config.Sources) (config.Sources, error) {
	file, err := filepath.Abs(sources.File())
	if sources.File() == "" || err != nil {
		return sources, err
	}
	processes, _ := sidecars() // without them, the file is all there is
	for _, p := range processes {
		settings := p.Settings()
		if settings == nil {
			continue
		}
		its := settings["config"]
		if dir, _ := os.Readlink(p.Dir); !filepath.IsAbs(its) {
			its = filepath.Join(dir, its)
		}
		if filepath.Clean(its) == file {
			sources.Parsed.Lookup("config").Changed = false
			return sourcesOf(p, sources.Parsed, true)
		}
	}
	return sources, nil
}

// runningSources is sourcesOf the one sidecar that runs in this container.
func runningSources(given *pflag.FlagSet, inForce bool) (sources config.Sources, err error) {
	if given.Changed("as") {
		return sources, errors.New("--running takes the sidecar's own command; leave out --as")
	}
	processes, err := sidecars()
	if err != nil {
		return sources, fmt.Errorf("--running: %w", err)
	}
	switch len(processes) {
	case 0:
		return sources, errors.New("--running: no sidecar runs in this container, as this user and from this binary; with kubectl exec, name its container with -c")
	case 1:
	default:
		return sources, fmt.Errorf("--running: %d sidecars run here, among them processes %d and %d; give the flags of one instead", len(processes), processes[0].PID, processes[1].PID)
	}
	return sourcesOf(processes[0], given, inForce)
}

// sourcesOf returns a sidecar's, with the flags of given laid over them. It moves to that sidecar's directory.
func sourcesOf(p running.Process, given *pflag.FlagSet, inForce bool) (sources config.Sources, err error) {
	its, args := sidecarCommand(p)
	if settings := p.Settings(); inForce && settings != nil {
		args = nil
		for name, value := range settings {
			if name != "config" {
				args = append(args, "--"+name+"="+value)
			}
		}
		p.Environ = slices.DeleteFunc(p.Environ, func(pair string) bool { return strings.HasPrefix(pair, config.EnvName("config")+"=") })
	}
	if its.ParseFlags(args) != nil {
		return sources, fmt.Errorf("--running: the arguments of process %d cannot be read", p.PID) // the error may quote one
	}
	sources = config.Sources{Preset: config.Preset(its.Name()), Environ: p.Environ, Parsed: pflag.NewFlagSet("", pflag.ContinueOnError)}
	given.Visit(func(f *pflag.Flag) {
		err = cmp.Or(err, makeAbsolute(f))
		sources.Parsed.AddFlag(f)
	})
	sources.Parsed.AddFlagSet(its.Flags())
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

// sidecarCommand reads a process's arguments as that process did. It returns nil unless they start a sidecar.
func sidecarCommand(p running.Process) (_ *cobra.Command, args []string) {
	args = commandLine(p.Args)
	cmd, args, err := newRoot(args, nil).Find(args)
	if err != nil || !slices.Contains(config.Presets, config.Preset(cmd.Name())) {
		return nil, nil
	}
	return cmd, args
}

// makeAbsolute keeps a flag that names a file pointing at it after the change of directory.
func makeAbsolute(f *pflag.Flag) error {
	if kind, _ := pflag.UnquoteUsage(f); kind != "file" && kind != "path" || f.Value.String() == "" {
		return nil
	}
	path, err := filepath.Abs(f.Value.String())
	if err != nil {
		return fmt.Errorf("--%s: %w", f.Name, err)
	}
	return f.Value.Set(path)
}
