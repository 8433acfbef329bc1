package cli

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/explain"
	"github.com/kegress/kegress/internal/app/kube"
	"github.com/kegress/kegress/proxy"
)

// inspection is the server's settings, as a command that does not serve sees them.
type inspection struct {
	options  *config.Options
	settings proxy.Config
	dialer   *proxy.Dialer
}

// inspecting makes cmd take the server's flags and run with what they say.
func inspecting(cmd *cobra.Command, environ []string, run func(in inspection, args []string) error) *cobra.Command {
	as := cmd.Flags().String("as", string(config.Serve), "take the defaults of this `command`, such as konnectivity-socks5-proxy")
	addServerFlags(cmd, config.Serve)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if !slices.Contains(config.Presets, config.Preset(*as)) {
			return fmt.Errorf("--as must be one of %v", config.Presets)
		}
		var in inspection
		if in.options, err = (config.Sources{Preset: config.Preset(*as), Parsed: cmd.Flags(), Environ: environ}).Load(); err != nil {
			return err
		}
		if in.settings, err = in.options.Proxy(); err != nil {
			return err
		}
		in.settings.Konnectivity.MaxSpares = -1 // a probe shows its own handshake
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
	caPath := cmd.Flags().String("probe-ca-path", "", "`file` with the CAs of the probed targets, instead of the system's")
	output := cmd.Flags().StringP("output", "o", "text", "`format`: text or json")
	return inspecting(cmd, environ, func(in inspection, urls []string) error {
		if *output != "text" && *output != "json" {
			return errors.New("--output must be text or json")
		}
		roots, err := readRoots(*caPath)
		if err != nil {
			return err
		}
		for _, warning := range slices.Concat(in.options.Warnings, in.dialer.Warnings()) {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
		}
		var reports []explain.Report
		var failed error
		for _, url := range urls {
			report := explain.Decide(in.dialer, in.settings, url)
			if *probe && report.Failure == nil {
				explain.Probe(cmd.Context(), in.dialer, &report, url, roots)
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

func readRoots(path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("--probe-ca-path: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("--probe-ca-path: %s holds no PEM certificate", path)
	}
	return roots, nil
}

func checkCommand(environ []string) *cobra.Command {
	cmd := &cobra.Command{
		Use: "check", Short: "Validate flags, config, certificates and NO_PROXY", Args: onlyRun,
		Long: "Validate flags, config, certificates, the kubeconfig and NO_PROXY, without the network. Any warning fails the check.",
	}
	return inspecting(cmd, environ, func(in inspection, _ []string) error {
		errs := []error{in.dialer.Reload(in.settings)}
		if path := in.options.Kubeconfig; path != "" {
			errs = append(errs, (&kube.Client{Kubeconfig: path}).Check())
		}
		warnings := slices.Concat(in.options.Warnings, in.dialer.Warnings())
		for _, warning := range warnings {
			fmt.Fprintln(cmd.OutOrStdout(), "warning:", warning)
		}
		if err := errors.Join(errs...); err != nil {
			return err
		}
		if len(warnings) > 0 {
			return errReported
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "ok")
		return err
	})
}

func readyCommand(environ []string) *cobra.Command {
	cmd := &cobra.Command{
		Use: "ready", Short: "Exit 0 if the server is ready, as an exec probe", Args: cobra.NoArgs,
		Long: "Exit 0 if the server is ready. It asks /readyz at --admin-address; without one, it only connects to --serving-port.",
	}
	return inspecting(cmd, environ, func(in inspection, _ []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		if err := askReady(ctx, in.options); err != nil {
			return fmt.Errorf("not ready: %w", err)
		}
		return nil
	})
}

func askReady(ctx context.Context, o *config.Options) error {
	if o.AdminAddress == "" {
		addresses, _ := o.ListenAddresses()
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addresses[0])
		if err != nil {
			return err
		}
		return conn.Close()
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+o.AdminAddress+"/readyz", nil)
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
