//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/container"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pressure"
	"github.com/kegress/kegress/bench/internal/subject"
	"github.com/kegress/kegress/internal/base/sock"
)

// readPattern requires the next n bytes to be the rest of a download, from offset on.
func readPattern(conn net.Conn, offset, n int64) error {
	pattern := lab.Pattern(offset + n)
	_, _ = io.CopyN(io.Discard, pattern, offset)
	got := lab.Checksum(io.LimitReader(conn, n))
	if got != lab.Checksum(pattern) {
		return fmt.Errorf("of %d bytes, it got %s", n, got)
	}
	return nil
}

func TestNoStreamIsResetForMemory(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	// These readers take all of this process's time, and so would stop the links that it plays for other tests.
	t.Run("paused readers", pausedReadersLoseNothing)
	t.Parallel()
	t.Run("slow link", downloadsOutlastASlowLink)
}

// What they read first lets the kernel grow their sockets.
func pausedReadersLoseNothing(t *testing.T) {
	const streams, first, rest = 200, 4_000_000, 1_000_000
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	s := startSidecar(t, labtest.Confine(t, shipped, -1).Program, subject.At(l, tunnel), "--rule=127.0.0.1=direct")
	conns := pressure.Open(t, s, "127.0.0.1:"+l.DirectPort(lab.Raw), streams, 10)
	if len(conns) != streams {
		t.Fatalf("it took %d streams", len(conns))
	}
	labtest.All(t, "first reads", streams, 0, func(i int) error {
		_, err := fmt.Fprintln(conns[i], "source -", int64(1)<<40)
		return errors.Join(err, readPattern(conns[i], 0, first))
	})
	time.Sleep(3 * time.Second)
	labtest.All(t, "paused downloads", streams, 0, func(i int) error {
		if sock.WasReset(conns[i]) { // its own socket may still hold the rest
			return errors.New("it was reset")
		}
		return readPattern(conns[i], first, rest)
	})
}

// Every client reads. It is the gateway's link that the bytes wait for.
func downloadsOutlastASlowLink(t *testing.T) {
	const streams, size = 1000, 100_000
	unlimited := labtest.Confine(t, shipped, -1).Program
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect, Bandwidth: 8_000_000})
	labtest.Must(tunnel.Attach(unlimited, "gateway"))(t)
	s := startSidecar(t, unlimited, subject.At(l, tunnel), "--gateway="+lab.Attached)
	labtest.Eventually(t, client.Timeout, logged(s.Process, "new streams use the gateway"))
	conns := pressure.Open(t, s, "127.0.0.1:"+l.TunnelPort(lab.Raw), streams, 10)
	if len(conns) != streams {
		t.Fatalf("it took %d streams; its log ends:\n%s", len(conns), s.Process.LogEnd())
	}
	labtest.All(t, "downloads", streams, 0, func(i int) error {
		_, err := fmt.Fprintln(conns[i], "source -", size)
		return errors.Join(err, readPattern(conns[i], 0, size))
	})
}

// A socket that drops a segment for want of memory leaves its sender to back off, for about as long as the pause has lasted.
func TestAPausedClientGoesOnAtOnce(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	t.Parallel()
	sideBySide(t, map[string]func(*testing.T){
		"no limit": func(t *testing.T) { pausedClientsGoOn(t, -1) },
		"64 MiB":   func(t *testing.T) { pausedClientsGoOn(t, container.SmallLimit) },
	})
}

func pausedClientsGoOn(t *testing.T, limit int64) {
	const streams, atOnce = 8, 1500 * time.Millisecond
	const pause, piece, every = 12 * time.Second, 1000, 10 * time.Millisecond
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	s := startSidecar(t, labtest.Confine(t, shipped, limit).Program, subject.At(l, tunnel), "--rule=127.0.0.1=direct")
	target := startPeer(t)
	var near, far [streams]*net.TCPConn
	for i := range streams {
		near[i], far[i] = target.connect(t, s.Address)
	}
	labtest.All(t, "paused clients", streams, 0, func(i int) error {
		// Pauses of several lengths end at several points of a back-off.
		end := time.Now().Add(pause - time.Duration(i)*pause/(2*streams))
		sent, err := trickle(far[i], piece, every, end)
		if err != nil {
			return err
		}
		_ = near[i].SetDeadline(time.Now().Add(time.Minute))
		if err := readPattern(near[i], 0, sent); err != nil {
			return err
		}
		if took := time.Since(end); took > atOnce {
			return fmt.Errorf("what was sent during its pause took %s to come", took.Round(time.Millisecond))
		}
		return nil
	})
}

// trickle sends in small pieces until end, and returns how much its socket took.
func trickle(conn *net.TCPConn, piece int, every time.Duration, end time.Time) (int64, error) {
	_ = conn.SetDeadline(end)
	pattern := lab.Pattern(1 << 40)
	var sent int64
	for {
		n, err := io.CopyN(conn, pattern, int64(piece))
		sent += n
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return sent, nil
		}
		if err != nil {
			return sent, err
		}
		time.Sleep(every)
	}
}
