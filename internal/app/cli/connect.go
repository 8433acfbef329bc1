package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/kegress/kegress/internal/base/deadline"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/proxy"
)

func connectCommand(environ []string) *cobra.Command {
	cmd := &cobra.Command{
		Use: "connect TARGET", Short: "Join standard input and output to a target, by its usual route", Args: cobra.ExactArgs(1),
		Long: "Join standard input and output to a URL or host:port, by its usual route, as for ssh's ProxyCommand. It exits 1 unless the stream ended in good order.",
	}
	outcome := new(lastFailure)
	return inspecting(cmd, environ, slog.New(outcome), func(in inspection, args []string) error {
		target := connectTarget(args[0])
		if _, err := in.dialer.Decide(target); err != nil {
			return err
		}
		// The server's own relay, so that a half-close and a stall mean the same here.
		server := &proxy.Server{Dialer: in.dialer, StallTimeout: in.options.StallLimit()}
		near, far := pipe.New()
		go func() { _ = server.Forward(newOneClient(far), target) }()
		input, sent := timedInput{cmd.InOrStdin(), time.NewTimer(inputLinger)}, make(chan struct{})
		go func() {
			defer close(sent)
			if _, err := io.Copy(near, input); err != nil && !near.Peer().Gone {
				near.Reset()
			}
			_ = near.CloseWrite()
		}()
		copied := make(chan struct{})
		go func() {
			<-sent
			if awaitClosed(cmd.OutOrStdout(), copied) {
				_ = near.Close() // nobody is left for a reply
			}
		}()
		_, err := io.Copy(cmd.OutOrStdout(), near)
		if close(copied); errors.Is(err, net.ErrClosed) {
			err = nil
		}
		if err == nil {
			// The target may have only half-closed, and still be reading.
			select {
			case <-sent:
			case <-input.silent.C:
			}
		}
		_ = near.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer cancel()
		_ = server.Shutdown(ctx) // the record tells
		if failure := outcome.text.Load(); failure != nil {
			return errors.New(*failure)
		}
		if err != nil {
			return fmt.Errorf("the stream: %w", err)
		}
		return nil
	})
}

// connectTarget takes ssh's %h:%p and [%h]:%p, for a name and for an IPv6 address alike.
func connectTarget(text string) string {
	colon := strings.LastIndexByte(text, ':')
	if colon < 0 || strings.Contains(text, "://") || strings.HasSuffix(text, "]") {
		return text
	}
	return net.JoinHostPort(strings.Trim(text[:colon], "[]"), text[colon+1:])
}

// awaitClosed reports whether out's reader leaves before stop is closed.
func awaitClosed(out io.Writer, stop <-chan struct{}) bool {
	file, ok := out.(*os.File)
	for ok && !deadline.IsClosed(stop) {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(file.Fd())}}, 100); n > 0 {
			return true
		}
	}
	return false
}

// inputLinger is how long input may be silent once the target's output has
// ended. ssh and a terminal never end theirs.
const inputLinger = time.Second

// timedInput fires silent when a read has waited for inputLinger.
type timedInput struct {
	from   io.Reader
	silent *time.Timer
}

func (in timedInput) Read(p []byte) (int, error) {
	in.silent.Reset(inputLinger)
	defer in.silent.Stop()
	return in.from.Read(p)
}

// lastFailure is a log handler that keeps only the error of a failed stream's record.
type lastFailure struct{ text atomic.Pointer[string] }

func (*lastFailure) Enabled(context.Context, slog.Level) bool { return true }
func (l *lastFailure) WithAttrs([]slog.Attr) slog.Handler     { return l }
func (l *lastFailure) WithGroup(string) slog.Handler          { return l }

func (l *lastFailure) Handle(_ context.Context, r slog.Record) error {
	r.Attrs(func(a slog.Attr) bool {
		if r.Message == "connection" && a.Key == "error" {
			l.text.Store(new(a.Value.String()))
		}
		return true
	})
	return nil
}

// oneClient is a listener with one connection.
type oneClient struct {
	conns chan net.Conn
	addr  net.Addr
	close func()
}

func newOneClient(conn net.Conn) oneClient {
	conns := make(chan net.Conn, 1)
	conns <- conn
	return oneClient{conns, conn.LocalAddr(), sync.OnceFunc(func() { close(conns) })}
}

func (l oneClient) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l oneClient) Addr() net.Addr { return l.addr }

func (l oneClient) Close() error {
	l.close()
	return nil
}
