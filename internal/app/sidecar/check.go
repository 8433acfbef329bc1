package sidecar

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/kube"
	"github.com/kegress/kegress/internal/core/secrets"
	"github.com/kegress/kegress/proxy"
)

// Check starts as Run does, and stops before it serves. If running is set, a sidecar may have the addresses already.
func Check(sources config.Sources, running bool) (warnings []string, err error) {
	s := &sidecar{sources: sources, registry: prometheus.NewRegistry(), flushLog: func() {}}
	err = s.start(io.Discard)
	defer s.close()
	if s.dialer == nil {
		return nil, err
	}
	s.log = slog.New(slog.DiscardHandler)
	errs := []error{err}
	for _, at := range s.addresses() {
		if l, err := s.open(at); err == nil {
			_ = l.Close()
		} else if !running || !errors.Is(err, syscall.EADDRINUSE) {
			errs = append(errs, err)
		}
	}
	// The sidecar starts without it, since it may come late.
	if path := s.options.Kubeconfig; path != "" {
		api := &kube.Client{Kubeconfig: path}
		errs, warnings = append(errs, api.Check()), api.Warnings(time.Now())
	}
	return slices.Concat(s.warnings(s.options), s.dialer.Warnings(), warnings), errors.Join(errs...)
}

// warnings lists those that the Dialer does not know of.
func (s *sidecar) warnings(o *config.Options) []string {
	now := time.Now()
	warnings := slices.Concat(o.Warnings,
		secrets.PEM{File: o.ListenCert}.Warnings("the listener's certificate", secrets.Server, now),
		secrets.PEM{File: o.ListenClientCA}.Warnings("the listener's client CA", secrets.Roots, now),
		secrets.PEM{File: o.MonitorCA}.Warnings("--monitor-ca-path", secrets.Roots, now))
	denied := func(flag, url string) {
		if d, err := s.dialer.Decide(url); err == nil && d.Route == proxy.Deny {
			warnings = append(warnings, fmt.Sprintf("%s: %s is denied by --%s", flag, net.JoinHostPort(d.Host, fmt.Sprint(d.Port)), d.Reason))
		}
	}
	monitors, _ := o.MonitorTargets()
	for _, target := range monitors {
		denied("--monitor", target.URL)
	}
	for _, at := range s.addresses() {
		denied("--forward", at.Forward)
	}
	return warnings
}

// addresses lists all at which the sidecar listens.
func (s *sidecar) addresses() []config.Listener {
	all, _ := s.options.Listeners()
	all = append(all,
		config.Listener{Flag: "--metrics-address", Network: "tcp", Address: s.options.MetricsAddress},
		config.Listener{Flag: "--admin-address", Network: "tcp", Address: s.options.AdminAddress})
	return slices.DeleteFunc(all, func(at config.Listener) bool { return at.Address == "" })
}

func (s *sidecar) checkAddresses() error {
	all := s.addresses()
	for i, a := range all {
		for _, b := range all[:i] {
			if collide(a, b) {
				return fmt.Errorf("%s and %s both listen at %s; give one of them another address", b.Flag, a.Flag, a.Address)
			}
		}
	}
	return nil
}

func collide(a, b config.Listener) bool {
	if a.Network == "unix" || b.Network == "unix" {
		return a.Address == b.Address
	}
	split := func(address string) (host, port string) {
		switch host, port, _ = net.SplitHostPort(address); {
		case host == "localhost":
			return "127.0.0.1", port
		case isUnspecified(host):
			return "", port
		}
		return host, port
	}
	hostA, portA := split(a.Address)
	hostB, portB := split(b.Address)
	return portA == portB && portA != "0" && (hostA == hostB || hostA == "" || hostB == "")
}

func isUnspecified(host string) bool {
	addr, err := netip.ParseAddr(host)
	return err == nil && addr.IsUnspecified()
}
