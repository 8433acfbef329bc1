package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/explain"
	"github.com/kegress/kegress/internal/app/sidecar"
	"github.com/kegress/kegress/internal/core/secrets"
	"github.com/kegress/kegress/proxy"
)

// inspection is the server's settings, as a command that does not serve sees them.
type inspection struct {
	options  *config.Options
	settings proxy.Config
	dialer   *proxy.Dialer
	// unset says that all are defaults.
	unset bool
}

// addSourceFlags makes cmd take the server's flags, and returns where its settings then come from.
// With inForce, --running stands for what the sidecar uses, whatever has become of its config file.
func addSourceFlags(cmd *cobra.Command, environ []string, inForce bool) func() (config.Sources, error) {
	as := cmd.Flags().String("as", string(config.Serve), "take the defaults of this `command`, such as konnectivity-socks5-proxy")
	useRunning := cmd.Flags().Bool("running", false, "take the settings of the sidecar that runs in this container")
	addServerFlags(cmd, config.Serve)
	return func() (config.Sources, error) {
		if !slices.Contains(config.Presets, config.Preset(*as)) {
			return config.Sources{}, fmt.Errorf("--as must be one of %v", config.Presets)
		}
		if *useRunning {
			return runningSources(cmd.Flags(), inForce)
		}
		return config.Sources{Preset: config.Preset(*as), Parsed: cmd.Flags(), Environ: environ}, nil
	}
}

// inspecting makes cmd run with what the server's flags say. log may be nil.
func inspecting(cmd *cobra.Command, environ []string, log *slog.Logger, run func(in inspection, args []string) error) *cobra.Command {
	findSources := addSourceFlags(cmd, environ, true)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sources, err := findSources()
		if err != nil {
			return err
		}
		var in inspection
		if in.options, err = sources.Load(); err != nil {
			return err
		}
		in.unset = !cmd.Flags().Changed("running") && !in.options.AnySet()
		if in.settings, err = in.options.Proxy(); err != nil {
			return err
		}
		in.settings.Konnectivity.MaxSpares = -1 // a probe shows its own handshake
		in.settings.Logger = log
		if in.dialer, err = proxy.New(in.settings); err != nil {
			return err
		}
		defer in.dialer.Close()
		return run(in, args)
	}
	return cmd
}

func explainCommand(environ []string) *cobra.Command {
	cmd := &cobra.Command{
		Use: "explain URL...", Short: "Show which way a URL goes, and why", Args: cobra.MinimumNArgs(1),
		Long: "Show which way each URL or host:port goes, and why. Without --probe it needs no network or certificates.",
	}
	probe := cmd.Flags().Bool("probe", false, "walk the real path and show each hop with its time")
	caPath := cmd.Flags().String("probe-ca-path", "", "`file` with the CAs of the probed targets, instead of the system's and --monitor-ca-path")
	output := cmd.Flags().StringP("output", "o", "text", "`format`: text or json")
	return inspecting(cmd, environ, nil, func(in inspection, urls []string) error {
		if *output != "text" && *output != "json" {
			return errors.New("--output must be text or json")
		}
		roots, err := in.options.MonitorRoots()
		if *caPath != "" {
			roots, err = secrets.LoadPool(secrets.PEM{File: *caPath}, "--probe-ca-path")
		}
		if err != nil {
			return err
		}
		if in.unset {
			fmt.Fprintln(cmd.ErrOrStderr(), "note: no settings were given, so this is for a sidecar with the defaults; --running takes those of the one in this container")
		}
		for _, warning := range slices.Concat(in.options.Warnings, in.dialer.Warnings()) {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
		}
		var reports []explain.Report
		var failed error
		for _, url := range urls {
			report := explain.Decide(in.dialer, in.settings, url)
			if *probe && report.Failure == nil {
				report.AddProbe(in.dialer.Probe(cmd.Context(), url, proxy.ProbeOptions{RootCAs: roots, EachWay: true}))
			}
			if report.Failure != nil {
				failed = errReported
			}
			if reports = append(reports, report); *output == "text" {
				err = cmp.Or(err, report.WriteText(cmd.OutOrStdout()))
			}
		}
		if *output == "json" {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			err = encoder.Encode(reports)
		}
		return cmp.Or(err, failed)
	})
}

func checkCommand(environ []string) *cobra.Command {
	cmd := &cobra.Command{
		Use: "check", Short: "Tell whether serve would start and work", Args: onlyRun,
		Long: "Start as serve does, without the network, and stop again. Any warning fails the check.",
	}
	findSources := addSourceFlags(cmd, environ, false)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		sources, err := findSources()
		if err != nil {
			return err
		}
		others, _ := sidecars() // none, where that cannot be told
		warnings, err := sidecar.Check(sources, len(others) > 0)
		for _, warning := range warnings {
			fmt.Fprintln(cmd.OutOrStdout(), "warning:", warning)
		}
		if err != nil {
			return err
		}
		if len(warnings) > 0 {
			return errReported
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), "ok")
		return err
	}
	return cmd
}

func readyCommand(environ []string) *cobra.Command {
	cmd := &cobra.Command{
		Use: "ready", Short: "Exit 0 if the server is ready, as an exec probe", Args: cobra.NoArgs,
		Long: "Exit 0 if the server is ready. It asks /readyz at --admin-address or --metrics-address; without either, it only connects to the first listener.",
	}
	findSources := addSourceFlags(cmd, environ, true)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		sources, err := findSources()
		if err == nil {
			sources, err = ofItsReader(sources)
		}
		if err != nil {
			return err
		}
		options, err := sources.Load()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		if err := askReady(ctx, options); err != nil {
			return fmt.Errorf("not ready: %w", err)
		}
		return nil
	}
	return cmd
}

func askReady(ctx context.Context, o *config.Options) error {
	address := cmp.Or(o.AdminAddress, o.MetricsAddress)
	if address == "" {
		listeners, err := o.Listeners()
		if err != nil {
			return err
		}
		conn, err := new(net.Dialer).DialContext(ctx, listeners[0].Network, listeners[0].Address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/readyz", nil)
	if err != nil {
		return err
	}
	// Its own Transport, so that the pod's HTTP_PROXY has no say.
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("/readyz answered %d", resp.StatusCode)
	}
	return nil
}
