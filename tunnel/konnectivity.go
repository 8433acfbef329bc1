package tunnel

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/tunnel/agents"
	"github.com/kegress/kegress/internal/tunnel/grpcmode"
	"github.com/kegress/kegress/internal/tunnel/httpconnect"
	"github.com/kegress/kegress/internal/tunnel/linger"
	"github.com/kegress/kegress/internal/tunnel/server"
)

// Mode is the protocol that the Konnectivity server speaks to its clients.
type Mode string

// The values of the server's --mode flag.
const (
	HTTPConnect Mode = "http-connect"
	GRPC        Mode = "grpc"
)

// Config describes a Konnectivity server.
type Config struct {
	// Mode is HTTPConnect if empty.
	Mode Mode
	// Address is the server's "host:port". It needs TLS.
	Address string
	// UDS is the path of the server's Unix socket, used instead of Address and TLS.
	UDS string
	// TLS holds the roots and the client certificate. If it is nil, dials to
	// Address fail until SetTLS is called.
	TLS *tls.Config
	// Forward reaches Address. Nil is a net.Dialer.
	Forward proxy.ContextDialer
	// MaxSpares bounds the connections handshaken ahead of need in HTTPConnect
	// mode. Zero is 4; a negative number is none.
	MaxSpares int
	// IdleTimeout is how long an unused connection to the server is kept. Zero
	// is 30 s. The server drops a spare after 60 s.
	IdleTimeout time.Duration
	// OnSpares, if set, is told each change in the number of spares. It must not block.
	OnSpares func(delta int)
	// OnRace, if set, is told of each dial that was overdue and raced by others,
	// and which was answered: "first", "other" or "none". It must not block.
	OnRace func(winner string)
}

// Konnectivity dials through a Konnectivity server. It starts nothing until
// it is used, and holds nothing once it has been idle for IdleTimeout.
type Konnectivity struct {
	config  Config
	closing linger.Closing
	fleet   *agents.Fleet
}

// NewKonnectivity checks config. It does no I/O.
func NewKonnectivity(config Config) (*Konnectivity, error) {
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
	if config.OnRace == nil {
		config.OnRace = func(string) {}
	}
	k := &Konnectivity{config: config}
	k.fleet = agents.New(k.newMode(config.TLS), func(winner agents.Winner) { config.OnRace(string(winner)) })
	return k, nil
}

func (k *Konnectivity) newMode(identity *tls.Config) agents.Mode {
	c, protocol := k.config, "http/1.1"
	if c.Mode == GRPC {
		protocol = "h2"
	}
	to := server.TCP(c.Address, c.Forward, identity, protocol)
	if c.UDS != "" {
		to, c.MaxSpares = server.Unix(c.UDS, &net.Dialer{Control: sock.PrepareDial}), 0 // there is no handshake to save
	}
	if c.Mode == GRPC {
		return grpcmode.New(to, &k.closing, c.IdleTimeout)
	}
	return httpconnect.New(to, &k.closing, httpconnect.Spares{Max: c.MaxSpares, Lifetime: c.IdleTimeout, Changed: c.OnSpares})
}

// SetTLS changes the identity. Open streams live on; the old identity's
// sessions and spares are dropped, and it carries no new stream.
func (k *Konnectivity) SetTLS(config *tls.Config) { k.fleet.SetMode(k.newMode(config)) }

// Close drops kept connections and fails later dials. Open streams live on.
// Those that were closed with data in motion are given up to 4 s to settle.
func (k *Konnectivity) Close() error {
	k.fleet.Close()
	k.closing.Wait()
	return nil
}

// DialContext has an agent connect to address. A name in it is resolved by
// the agent's node. A lost server or a replica without an agent is retried,
// and a dial that is overdue is raced by others, in case its agent is frozen.
//
// A server that answers before it dials tells of a failure only afterwards. The
// same errors then come from the connection's first Read or Write. There a TLS
// ClientHello or an LDAP StartTLS request may be sent on several streams.
func (k *Konnectivity) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	checked, err := checkAddress(network, address)
	if err != nil && !attachedName.MatchString(address) {
		return nil, err
	}
	return k.fleet.Dial(ctx, cmp.Or(checked, address))
}
