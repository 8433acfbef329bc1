// Package konnectivity is the client of a Konnectivity server, in either mode. Package tunnel is its public face.
package konnectivity

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/tunnel/agents"
	"github.com/kegress/kegress/internal/tunnel/grpcmode"
	"github.com/kegress/kegress/internal/tunnel/httpconnect"
	"github.com/kegress/kegress/internal/tunnel/linger"
	"github.com/kegress/kegress/internal/tunnel/server"
)

// The values of the server's --mode flag.
const (
	HTTPConnect = "http-connect"
	GRPC        = "grpc"
)

// Config has the fields that tunnel.Config describes.
type Config struct {
	Mode, Address, UDS string
	TLS                *tls.Config
	Forward            proxy.ContextDialer
	MaxSpares          int
	IdleTimeout        time.Duration
	OnSpares           func(delta int)
	// OnAnswer, if set, is told of each sign of an agent's life. It must not wait.
	OnAnswer func()
}

// Client starts nothing until it is used, and holds nothing once it has been idle for IdleTimeout.
type Client struct {
	config  Config
	closing linger.Closing
	agents  *agents.Agents
}

// New checks config. It does no I/O. runner is the one that will run its attempts.
func New(config Config, runner *dial.Runner) (*Client, error) {
	config.Mode = cmp.Or(config.Mode, HTTPConnect)
	config.MaxSpares = cmp.Or(config.MaxSpares, 4)
	config.IdleTimeout = cmp.Or(config.IdleTimeout, 30*time.Second)
	if config.Mode != HTTPConnect && config.Mode != GRPC {
		return nil, fmt.Errorf("the Konnectivity mode %q is neither %s nor %s", config.Mode, HTTPConnect, GRPC)
	}
	if _, _, err := net.SplitHostPort(config.Address); err != nil && config.UDS == "" {
		return nil, fmt.Errorf("the Konnectivity server needs a host:port or a Unix socket: %w", err)
	}
	if config.Forward == nil {
		config.Forward = new(net.Dialer)
	}
	if config.OnSpares == nil {
		config.OnSpares = func(int) {}
	}
	if config.OnAnswer == nil {
		config.OnAnswer = func() {}
	}
	c := &Client{config: config}
	c.agents = agents.New(c.newMode(config.TLS), runner, config.OnAnswer)
	return c, nil
}

func (c *Client) newMode(identity *tls.Config) agents.Mode {
	config := c.config
	protocol := "http/1.1"
	if config.Mode == GRPC {
		protocol = "h2"
	}
	to := server.TCP(config.Address, config.Forward, identity, protocol)
	if config.UDS != "" {
		to = server.Unix(config.UDS, &net.Dialer{Control: sock.PrepareDial})
		config.MaxSpares = 0 // there is no handshake to save
	}
	if config.Mode == GRPC {
		return grpcmode.New(to, &c.closing, config.IdleTimeout)
	}
	return httpconnect.New(to, &c.closing, httpconnect.Spares{Max: config.MaxSpares, Lifetime: config.IdleTimeout, Changed: config.OnSpares})
}

// Attempt has an agent connect to address, which must be fit for a request line.
func (c *Client) Attempt(address string) dial.Attempt { return c.agents.Attempt(address) }

// Call is [agents.Agents.Call].
func (c *Client) Call(ctx context.Context, address string) (net.Conn, error) {
	return c.agents.Call(ctx, address)
}

// Probe is [agents.Agents.Probe].
func (c *Client) Probe(ctx context.Context) (answers, known bool) { return c.agents.Probe(ctx) }

// SetTLS changes the identity for new streams.
func (c *Client) SetTLS(config *tls.Config) { c.agents.SetMode(c.newMode(config)) }

// Close drops kept connections, fails later attempts, and gives closed streams a few seconds to settle.
func (c *Client) Close() {
	c.agents.Close()
	c.closing.Wait()
}
