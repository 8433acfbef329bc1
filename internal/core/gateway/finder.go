package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/mux"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/path"
)

const (
	// nextAfter is how long one gateway of several is waited for alone.
	nextAfter = 300 * time.Millisecond
	// connectTimeout bounds the start of a session with a gateway that has been found.
	connectTimeout = 10 * time.Second
)

var errNoOther = errors.New("no other gateway answers")

// Address is where gateways listen.
type Address struct {
	target.Target
	TLS bool
	// Attached stands for the gateways that are attached to the servers. They have no address.
	Attached bool
}

// ParseAddress reads "attached", "host:port" or "tls://host:port".
func ParseAddress(text string) (a Address, err error) {
	if text == "attached" {
		return Address{Attached: true}, nil
	}
	text, a.TLS = strings.CutPrefix(text, "tls://")
	if strings.Contains(text, "://") || !a.TLS && !strings.Contains(text, ":") {
		return a, errors.New("write attached, host:port or tls://host:port")
	}
	a.Target, err = target.Parse(text)
	return a, err
}

// finder finds the gateways, and starts sessions with them. Attached ones are behind doors (doors.go), and others listen (listener.go).
type finder struct {
	address Address
	// name is the sidecar's.
	name   string
	budget *mux.Budget
	doors  doors
	// resolve is for a name with TLS. Neither it nor plain may use a gateway.
	resolve func(ctx context.Context, host string) (names.Resolved, error)
	plain   path.DialFunc
	// tls is needed before the first dial to an address with TLS.
	tls atomic.Pointer[tls.Config]
	// recovered is told when a session gets through again.
	recovered func(gateway string, pause mux.Pause)
}

// location is where one gateway is found again.
type location interface {
	fmt.Stringer
	dial(ctx context.Context) (net.Conn, error)
}

type session struct {
	*mux.Session
	name       string
	location   location
	rechecking atomic.Bool
	busyUntil  time.Time // under the pool's mu
}

func (s *session) String() string { return s.name }

// key is that of this gateway's attempts to an address.
func (s *session) key(address string) dial.Key { return dial.Key{Carrier: s.name, Address: address} }

// isHung reports a session that has fallen silent, and has stayed or ended so.
func (s *session) isHung() bool { return errors.Is(s.Paused(), mux.ErrSilent) }

// connect makes one round of attempts at any gateway but those of some sessions.
func (f *finder) connect(ctx context.Context, except []*session) (*session, error) {
	if f.address.Attached {
		return f.connectAttached(ctx, except)
	}
	return f.connectListening(ctx, except)
}

func (f *finder) open(ctx context.Context, by location) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	nameOf := func(s *mux.Session) string { return s.Name() + " at " + by.String() }
	client := &mux.Client{
		Dial: by.dial, Budget: f.budget, Name: f.name, Wide: f.address.Attached,
		Recovered: func(s *mux.Session, pause mux.Pause) {
			f.doors.forgive()
			f.recovered(nameOf(s), pause)
		},
	}
	opened, err := client.Connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", by, err)
	}
	return &session{Session: opened, name: nameOf(opened), location: by}, nil
}
