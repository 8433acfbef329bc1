package inject

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/kegress/kegress/internal/base/version"
)

type options struct {
	image, config, output      string
	listen, cert, key, metrics string
	controller                 bool
}

// Controller keeps the fleet as it is declared, until ctx ends. It outlives its own errors, since the webhook must.
type Controller func(ctx context.Context, log *slog.Logger, metrics prometheus.Registerer)

// Fleet is what other packages add to the command.
type Fleet struct {
	Commands   []*cobra.Command
	Controller Controller
}

// Main runs the command line and returns the exit code. The webhook stops with ctx, or at a signal.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer, fleet Fleet) int {
	var o options
	root := &cobra.Command{
		Use: "kegress-inject --image IMAGE < manifests", Short: "Give HyperShift's sidecars kegress's image, in manifests, in new pods, or across a fleet",
		Version: version.String(), Args: cobra.NoArgs, SilenceUsage: true, SilenceErrors: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(*cobra.Command, []string) error {
			if o.output != "yaml" && o.output != "json" {
				return errors.New("--output must be yaml or json")
			}
			warn := func(err error) { fmt.Fprintln(stderr, "warning:", err) }
			settings, err := loadSettings(o.image, o.config, warn)
			if err != nil {
				return err
			}
			return rewriter{settings, o.output == "json", warn}.rewrite(stdin, stdout)
		},
	}
	root.Flags().StringVarP(&o.output, "output", "o", "yaml", "`format`: yaml or json")
	serve := &cobra.Command{
		Use: "serve", Short: "Serve the mutating admission webhook, at /inject", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
			defer stop()
			return o.serve(ctx, fleet.Controller, slog.New(slog.NewJSONHandler(stderr, nil)))
		},
	}
	serve.Flags().StringVar(&o.listen, "listen", ":8443", "`host:port` for the API server")
	serve.Flags().StringVar(&o.cert, "listen-cert-path", "/etc/kegress/tls/tls.crt", "`file` with the certificate")
	serve.Flags().StringVar(&o.key, "listen-key-path", "/etc/kegress/tls/tls.key", "`file` with its key")
	serve.Flags().StringVar(&o.metrics, "metrics-address", ":8091", "`host:port` for /healthz, /readyz and /metrics")
	serve.Flags().BoolVar(&o.controller, "controller", false, "also bring each enrolled control plane to the declared image and settings")
	for _, cmd := range []*cobra.Command{root, serve} {
		cmd.Flags().StringVar(&o.image, "image", "", "kegress's `image`")
		cmd.Flags().StringVar(&o.config, "config", "", "YAML `file` with the sidecars' settings")
	}
	root.AddCommand(append(fleet.Commands, serve)...)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SetArgs(append([]string{}, args...)) // nil would make cobra read os.Args
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(stderr, "kegress-inject:", err)
		return 1
	}
	return 0
}
