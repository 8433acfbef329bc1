package sidecar

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/app/process"
	"github.com/kegress/kegress/internal/core/route"
)

// open starts one of the proxy's listeners.
func (s *sidecar) open(at config.Listener) (l net.Listener, err error) {
	_, port, _ := net.SplitHostPort(at.Address)
	everywhere := config.Listener{Network: "tcp", Address: ":" + port}
	// Another of its own listeners may have that port at another address.
	if at.Probed && !slices.ContainsFunc(s.addresses(), func(other config.Listener) bool { return other != at && collide(other, everywhere) }) {
		if l, err = process.Listen(everywhere.Address); err == nil {
			return onlyFrom{l, s.clients, true}, nil
		}
		s.log.Warn("a TCP probe at the pod's address will fail", "error", err)
	}
	if at.Network == "unix" {
		l, err = listenUnix(at.Address)
	} else if l, err = process.Listen(at.Address); !at.TLS || len(s.clients) > 0 {
		l = onlyFrom{l, s.clients, false}
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", at.Flag, process.ExplainListen(err))
	case at.TLS:
		return tls.NewListener(l, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.listenerTLS.Load(), nil }}), nil
	}
	return l, nil
}

// onlyFrom closes each connection from a stranger. The kubelet's probe asks no more.
type onlyFrom struct {
	net.Listener
	clients route.Networks
	// probed is set if it was asked to serve only at localhost.
	probed bool
}

func (l onlyFrom) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		local, remote := conn.LocalAddr().(*net.TCPAddr).IP, conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()
		if process.Admits(l.clients, remote) && (!l.probed || local.Equal(net.IPv4(127, 0, 0, 1)) || local.Equal(net.IPv6loopback)) {
			return conn, nil
		}
		_ = conn.Close()
	}
}

// listenUnix makes a socket for its owner and group only.
func listenUnix(path string) (net.Listener, error) {
	if err := removeStale(path); err != nil {
		return nil, err
	}
	// Linux gives the file the socket's mode, so nobody else gets in before the chmod.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = syscall.Fchmod(int(fd), 0o600) })
	}}
	l, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o660); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// removeStale removes a socket that a killed process has left, and nothing else.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return nil //nolint:nilerr // if it matters, listening says so
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is no socket", path)
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	switch {
	case err == nil:
		return errors.Join(fmt.Errorf("another process listens at %s: %w", path, syscall.EADDRINUSE), conn.Close())
	case !errors.Is(err, syscall.ECONNREFUSED):
		return err
	}
	return os.Remove(path)
}
