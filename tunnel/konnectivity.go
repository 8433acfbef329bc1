package tunnel

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/tunnel/konnectivity"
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
	client *konnectivity.Client
	runner *dial.Runner
}

// NewKonnectivity checks config. It does no I/O.
func NewKonnectivity(config Config) (*Konnectivity, error) {
	runner := dial.NewRunner(func(winner dial.Winner) {
		if config.OnRace != nil {
			config.OnRace(string(winner))
		}
	})
	client, err := konnectivity.New(konnectivity.Config{
		Mode: string(config.Mode), Address: config.Address, UDS: config.UDS, TLS: config.TLS, Forward: config.Forward,
		MaxSpares: config.MaxSpares, IdleTimeout: config.IdleTimeout, OnSpares: config.OnSpares,
	}, runner)
	if err != nil {
		return nil, err
	}
	return &Konnectivity{client, runner}, nil
}

// SetTLS changes the identity. Open streams live on; the old identity's
// sessions and spares are dropped, and it carries no new stream.
func (k *Konnectivity) SetTLS(config *tls.Config) { k.client.SetTLS(config) }

// Close drops kept connections and fails later dials. Open streams live on.
// Those that were closed with data in motion are given up to 4 s to settle.
func (k *Konnectivity) Close() error {
	k.runner.Close()
	k.client.Close()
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
	address, err := checkAddress(network, address)
	if err != nil {
		return nil, err
	}
	result, err := k.runner.Run(ctx, func(_ context.Context, d *dial.Dial) error {
		return d.Try([]dial.Attempt{k.client.Attempt(address)})
	})
	return result.Conn, err
}
