// Package httpproxy is the client of an HTTP proxy: its URL, TLS, CONNECT and refusals.
package httpproxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/tunnel/wire"
)

// Timeout bounds a dial whose context does not.
const Timeout = time.Minute

// Connect asks the proxy on conn for address. The caller closes conn.
func Connect(ctx context.Context, conn net.Conn, address string, header http.Header, authorization string) (*wire.Reply, error) {
	var fields strings.Builder
	_ = header.Write(&fields)
	if header.Get("User-Agent") == "" {
		fields.WriteString("User-Agent: kegress\r\n") // some proxies refuse a request without one
	}
	if authorization != "" {
		fields.WriteString("Proxy-Authorization: " + authorization + "\r\n")
	}
	reply, err := wire.Connect(ctx, conn, address, fields.String(), func(time.Duration) error { return nil })
	if err != nil && ctx.Err() == nil && !errors.Is(err, wire.ErrBadReply) {
		err = fmt.Errorf("%w: the proxy closed the connection before it had answered: %w", wire.ErrBadReply, err)
	}
	return reply, err
}

// Secure starts TLS with the proxy at address, and closes conn if that fails. A nil config trusts the system's roots.
func Secure(ctx context.Context, conn net.Conn, address string, config *tls.Config) (net.Conn, error) {
	config = cmp.Or(config.Clone(), new(tls.Config))
	config.ServerName, _, _ = net.SplitHostPort(address)
	config.NextProtos = []string{"http/1.1"}
	bounded, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	start := time.Now()
	secured, err := wire.Handshake(bounded, conn, config)
	trace.Note(ctx, trace.Proxy, "TLS "+address, start, err)
	switch {
	case err == nil:
		return secured, nil
	case bounded.Err() != nil:
		return nil, err
	}
	return nil, fmt.Errorf("%w: %w", wire.ErrTLS, err)
}
