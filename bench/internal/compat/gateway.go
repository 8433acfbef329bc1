package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// compareGateways runs each version's sidecar with the other's gateway.
func compareGateways(release, current tree, at string, try func(*lab.Lab, subject.Endpoint) error, finding string) error {
	for _, mode := range lab.Modes {
		options := lab.TunnelOptions{Mode: mode, Program: filepath.Join(current.out, "kegress-bench")}
		if err := withPair(options, at, release, current, try); err != nil {
			return fmt.Errorf("the old sidecar with this gateway, in %s mode: %w", mode, err)
		}
		if err := withPair(options, at, current, release, try); err != nil {
			return fmt.Errorf("this sidecar with the old gateway, in %s mode: %w", mode, err)
		}
	}
	fmt.Println(finding)
	return nil
}

func withPair(options lab.TunnelOptions, at string, sidecar, gateway tree, try func(*lab.Lab, subject.Endpoint) error) error {
	l, tunnel, err := lab.StartWithTunnel(lab.Options{Quiet: true}, options)
	if err != nil {
		return err
	}
	defer l.Close()
	if _, err := tunnel.StartGateways(filepath.Join(gateway.out, "kegress"), at); err != nil {
		return err
	}
	s, err := subject.Kegress(filepath.Join(sidecar.out, "kegress"))
	if err != nil {
		return err
	}
	running, err := s.WithGateway(at).Start(subject.At(l, tunnel), subject.Settings{Flags: "--rule=127.0.0.1=tunnel"})
	if err != nil {
		return err
	}
	defer running.Stop()
	return try(l, running.Endpoints[client.Connect])
}

func pairGoesPlain(l *lab.Lab, endpoint subject.Endpoint) (err error) {
	for range 20 {
		err = cmp.Or(err, client.Visit{Protocol: client.HTTPS, Target: "sso.corp.test:443", Roots: l.OriginCA.Pool}.Through(client.Connect, endpoint.Address))
		time.Sleep(20 * time.Millisecond)
	}
	if log := endpoint.Process.Log(); !strings.Contains(log, "the gateway cannot be used") {
		return errors.Join(err, fmt.Errorf("it does not say that it goes without:\n%s", log))
	}
	return err
}

func pair(l *lab.Lab, endpoint subject.Endpoint) error {
	errs := make([]error, 4*len(conversations))
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			// The agent refuses this address, so only the gateway can connect.
			conn, err := client.Open(client.Connect, endpoint.Address, "127.0.0.1:"+l.TunnelPort(lab.Raw))
			if errs[i] = err; err == nil {
				errs[i] = errors.Join(conversations[i%len(conversations)](conn), conn.Close())
			}
		})
	}
	wg.Wait()
	if log := endpoint.Process.Log(); strings.Contains(log, "the gateway cannot be used") {
		errs = append(errs, errors.New(log))
	}
	return errors.Join(errs...)
}

// bulk is several of either version's windows.
const bulk = 20 << 20

var conversations = []func(*net.TCPConn) error{
	func(conn *net.TCPConn) error {
		_, err := fmt.Fprintln(conn, "source -", bulk)
		if got := lab.Checksum(conn); got != lab.Checksum(lab.Pattern(bulk)) {
			return errors.Join(fmt.Errorf("a download had %s", got), err)
		}
		return nil
	},
	func(conn *net.TCPConn) error { // to a target that pauses, and answers a half-close
		_, err := io.Copy(conn, io.MultiReader(strings.NewReader("pause - 500\n"), lab.Pattern(bulk)))
		return errors.Join(err, conn.CloseWrite(), client.Exchange(conn, "", lab.Checksum(lab.Pattern(bulk))))
	},
	func(conn *net.TCPConn) error {
		if err := client.Exchange(conn, "reset -\n", "reset -\n"); err != nil {
			return err
		}
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			return errors.Join(errors.New("a target's reset did not arrive as one"), err)
		}
		return nil
	},
}
