// Package process is what the programs have in common: their log, listeners, admin address and runtime.
package process

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/base/sock"
)

// Logger returns a logger that never waits for out. flush gives it a last second.
func Logger(settings config.Logging, out io.Writer, registry *prometheus.Registry) (log *slog.Logger, flush func(), err error) {
	dropped := prometheus.NewCounter(prometheus.CounterOpts{Name: "kegress_log_records_dropped_total", Help: "Log records lost because standard error did not take them."})
	registry.MustRegister(dropped)
	queue := &logQueue{out: out, dropped: dropped.Inc}
	queue.resumed = func(lost int) { log.Error("standard error was not read; records were dropped", "dropped", lost) }
	log, err = settings.Logger(queue)
	return log, func() { queue.wait(time.Second) }, err
}

// Listen listens on TCP. Its clients' sockets hold little while a reader pauses.
func Listen(address string) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { sock.Prepare(int(fd)) })
	}}
	config.SetMultipathTCP(false) // on loopback it only adds work to each accept
	return config.Listen(context.Background(), "tcp", address)
}

// Admits reports whether a client is in this pod, or in one of the networks.
func Admits(networks []netip.Prefix, client netip.Addr) bool {
	client = client.Unmap().WithZone("")
	return client.IsLoopback() || slices.ContainsFunc(networks, func(n netip.Prefix) bool { return n.Contains(client) })
}

// ExplainListen says what the system's refusal means for an address.
func ExplainListen(err error) error {
	for errno, advice := range map[syscall.Errno]string{
		syscall.EADDRINUSE:    "another program listens there",
		syscall.EADDRNOTAVAIL: "that is no address of this machine or pod",
		syscall.EACCES:        "this user may not listen there",
		syscall.ENOENT:        "its directory does not exist",
		syscall.EINVAL:        "a socket's path may have about 100 bytes",
	} {
		if errors.Is(err, errno) {
			return fmt.Errorf("%s: %w", advice, err)
		}
	}
	return err
}

// ServeHTTP serves until stop is called. secure may be nil.
func ServeHTTP(flag, address string, handler http.Handler, patience time.Duration, secure *tls.Config, log *slog.Logger) (stop func(), err error) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, ExplainListen(err))
	}
	if secure != nil {
		l = tls.NewListener(l, secure)
	}
	server := &http.Server{
		Handler: handler, ReadTimeout: min(patience, 10*time.Second), WriteTimeout: patience, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 16 << 10, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	go func() { _ = server.Serve(l) }() // if it stops, the liveness probe tells
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, _ = server.Shutdown(ctx), server.Close()
	}, nil
}
