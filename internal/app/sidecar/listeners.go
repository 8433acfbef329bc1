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
)

// open starts one of the proxy's listeners.
func (s *sidecar) open(at config.Listener) (l net.Listener, err error) {
	_, port, _ := net.SplitHostPort(at.Address)
	everywhere := config.Listener{Network: "tcp", Address: ":" + port}
	// Another of its own listeners may have that port at another address.
	if at.Probed && !slices.ContainsFunc(s.addresses(), func(other config.Listener) bool { return other != at && collide(other, everywhere) }) {
		if l, err = listen(everywhere.Address, s.options.Gateway != ""); err == nil {
			return podOnly{l}, nil
		}
		s.log.Warn("a TCP probe at the pod's address will fail", "error", err)
	}
	if at.Network == "unix" {
		l, err = listenUnix(at.Address)
	} else {
		l, err = listen(at.Address, s.options.Gateway != "")
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", at.Flag, explainListen(err))
	case at.TLS:
		return tls.NewListener(l, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.listenerTLS.Load(), nil }}), nil
	}
	return l, nil
}

// podOnly closes each connection that was not made to localhost. The kubelet's probe asks no more.
type podOnly struct{ net.Listener }

func (l podOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		local, remote := conn.LocalAddr().(*net.TCPAddr).IP, conn.RemoteAddr().(*net.TCPAddr).IP
		if remote.IsLoopback() && (local.Equal(net.IPv4(127, 0, 0, 1)) || local.Equal(net.IPv6loopback)) {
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
