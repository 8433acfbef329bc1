// Package cli is the kegress command line.
package cli

import (
	"crypto/fips140"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/gateway"
	"github.com/kegress/kegress/internal/app/sidecar"
	"github.com/kegress/kegress/internal/base/version"
)

// errReported is a failure that the command's output has described already.
var errReported = errors.New("reported")

// Main runs the command line and returns the exit code.
func Main(args, environ []string, stdout, stderr io.Writer) int {
	args = commandLine(args)
	root := newRoot(args, environ)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SetArgs(args)
	err := root.Execute()
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		for line := range strings.Lines(err.Error() + "\n") {
			fmt.Fprint(stderr, "kegress: ", line)
		}
	}
	return 1
}

// commandLine returns the arguments, after the drop-in command that the program's name stands for, if any.
func commandLine(argv []string) []string {
	args := []string{} // nil would make cobra read os.Args
	if name := config.Preset(filepath.Base(argv[0])); name == config.SOCKS5 || name == config.HTTPS {
		args = append(args, string(name))
	}
	return append(args, argv[1:]...)
}

// newRoot returns the commands that args can need.
func newRoot(args, environ []string) *cobra.Command {
	root := &cobra.Command{
		Use:           "kegress",
		Short:         "The egress proxy for hosted Kubernetes control planes",
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
			return fmt.Errorf("%w; did you mean --%s?", err, config.Nearest(cmd.Flags(), unknown.GetSpecifiedName()))
		} else if ok {
			// pflag would quote the whole argument, value and all.
			return fmt.Errorf("unknown flag -%s; long flags take two dashes", unknown.GetSpecifiedName())
		}
		return err
	})
	// Seven commands have the server's flags, at 50 KB each, and a sidecar would keep them all.
	if len(args) > 0 && serving[config.Preset(args[0])] != "" {
		root.AddCommand(serveCommand(config.Preset(args[0]), environ))
		return root
	}
	if root.AddCommand(GatewayCommand(nil)); len(args) > 0 && args[0] == "gateway" {
		return root
	}
	for preset := range serving {
		root.AddCommand(serveCommand(preset, environ))
	}
	root.AddCommand(connectCommand(environ), explainCommand(environ), checkCommand(environ), readyCommand(environ), versionCommand())
	return root
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintf(cmd.OutOrStdout(), "kegress %s %s %s/%s%s\n", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH, fipsNote())
		},
	}
}

// fipsNote is empty for an ordinary build in its ordinary mode.
func fipsNote() string {
	module, mode := fips140.Version(), "off"
	switch {
	case fips140.Enforced():
		mode = "only"
	case fips140.Enabled():
		mode = "on"
	case module == "latest":
		return ""
	}
	return fmt.Sprintf(" FIPS 140-3 module %s, mode %s", module, mode)
}

// serving describes the commands that start a sidecar.
var serving = map[config.Preset]string{
	config.Serve:  "Serve SOCKS5, CONNECT and plain HTTP on one port",
	config.SOCKS5: "Serve with the defaults of HyperShift's SOCKS5 sidecar",
	config.HTTPS:  "Serve with the defaults of HyperShift's HTTPS sidecar",
}

func serveCommand(preset config.Preset, environ []string) *cobra.Command {
	cmd := &cobra.Command{
		Use: string(preset), Short: serving[preset], Args: onlyRun,
		RunE: func(cmd *cobra.Command, _ []string) error {
			signals, stop := notify()
			defer stop()
			return sidecar.Run(config.Sources{Preset: preset, Parsed: cmd.Flags(), Environ: environ}, cmd.ErrOrStderr(), signals)
		},
	}
	addServerFlags(cmd, preset)
	return cmd
}

// GatewayCommand is "kegress gateway". The lab has translate lead its dials into its own data plane; nil changes none.
func GatewayCommand(translate func(address string) string) *cobra.Command {
	var options config.Gateway
	cmd := &cobra.Command{
		Use: "gateway", Short: "Serve sidecars' sessions, in the data plane", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			signals, stop := notify()
			defer stop()
			return gateway.Run(&options, translate, cmd.ErrOrStderr(), signals)
		},
	}
	options.AddFlags(cmd.Flags())
	return cmd
}

func notify() (signals chan os.Signal, stop func()) {
	signals = make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A log reader that goes away must not take the process with it.
	signal.Ignore(syscall.SIGPIPE)
	return signals, func() { signal.Stop(signals) }
}

// onlyRun allows HyperShift's "run". It quotes no argument: one may be a proxy's URL.
func onlyRun(_ *cobra.Command, args []string) error {
	if len(args) > 1 || len(args) == 1 && args[0] != "run" {
		return errors.New("unexpected argument; a value needs its flag, and a boolean is written --flag=true")
	}
	return nil
}

// addServerFlags gives cmd the server's flags, after its own, and help by heading.
func addServerFlags(cmd *cobra.Command, preset config.Preset) {
	options := config.New(preset)
	groups := options.Groups()
	if cmd.Flags().HasFlags() {
		own := pflag.NewFlagSet("", pflag.ContinueOnError)
		own.AddFlagSet(cmd.Flags())
		groups = append([]config.Group{{Title: "This command", Flags: own}}, groups...)
	}
	cmd.Flags().AddFlagSet(options.Flags())
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		w := cmd.OutOrStdout()
		fmt.Fprintf(w, "Usage:\n  %s\n", cmd.UseLine())
		for _, group := range groups {
			fmt.Fprintf(w, "\n%s:\n%s", group.Title, group.Flags.FlagUsagesWrapped(120))
		}
		_, err := fmt.Fprintln(w, "\nEach server flag is also a KEGRESS_* variable and a key in --config; flags win, then variables.")
		return err
	})
	for flag, values := range map[string][]string{
		"konnectivity-mode": {"http-connect", "grpc", "none"},
		"log-level":         {"info", "warn", "error"},
		"log-format":        {"json", "text"},
	} {
		_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	}
}
