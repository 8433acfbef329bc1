// Package attach connects a gateway to each Konnectivity server, as an agent does, and takes the
// transports that sidecars dial by name. A link is one of its streams to a server, with the names that it answers to.
package attach

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/kegress/kegress/internal/base/mux"
)

const (
	// While a server is missing, looks for it are from minLook to maxLook apart.
	minLook = 50 * time.Millisecond
	maxLook = time.Second
	// slowLook is for when all are known. A server's successor may be up for a minute before that one stops.
	slowLook = 2 * time.Second
	// refusedLook is for a server that will not have this gateway, and logs each attempt.
	refusedLook = 30 * time.Second
)

// Config describes a [Listener]. Its functions must not be nil.
type Config struct {
	// Dial returns a connection to any of the servers, with its TLS.
	Dial func(context.Context) (net.Conn, error)
	// Foreign connects to a target for another client of a server, as an agent would. serve is then given that client.
	Foreign func(ctx context.Context, address string) (serve func(net.Conn), err error)
	Log     *slog.Logger
}

// Listener accepts transports.
type Listener struct {
	Config
	id         mux.ID
	life       context.Context
	stop       context.CancelFunc
	running    sync.WaitGroup
	transports chan net.Conn
	lost       chan struct{} // a server has gone
	failures   rate.Sometimes

	mu        sync.Mutex
	servers   map[string]*server // by their IDs
	count     int                // of servers, as they last said
	refusedAt time.Time
	tickets   int
	withdrawn bool
}

// Listen starts to look for the servers. It does not wait for one.
func Listen(config Config) *Listener {
	l := &Listener{
		Config: config, id: mux.NewID(), transports: make(chan net.Conn), lost: make(chan struct{}, 1),
		servers: map[string]*server{}, count: 1, failures: rate.Sometimes{Interval: time.Minute},
	}
	l.life, l.stop = context.WithCancel(context.Background())
	l.running.Go(l.seek)
	return l
}

func (l *Listener) seek() {
	for complete := time.Now(); l.life.Err() == nil; {
		looked := make(chan struct{})
		l.running.Go(func() {
			defer close(looked)
			if err := l.look(); err != nil && l.life.Err() == nil && l.missing() {
				l.failures.Do(func() { l.Log.Warn("a Konnectivity server cannot be attached to", "error", err) })
			}
		})
		select {
		case <-looked:
		case <-time.After(maxLook): // it may have met one that is frozen
		}
		pause := min(max(time.Since(complete)/4, minLook), maxLook)
		if !l.missing() {
			pause, complete = slowLook, time.Now().Add(slowLook)
		}
		select {
		case <-time.After(mux.Jitter(pause)):
		case <-l.lost:
			complete = time.Now()
		case <-l.life.Done():
		}
	}
}

func (l *Listener) missing() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.servers) < l.count
}

// Servers returns how many it is attached to.
func (l *Listener) Servers() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.servers)
}

// Withdraw gives up the shared doors, so that new sessions go to other gateways. Its own sessions can still resume.
func (l *Listener) Withdraw() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.withdrawn = true
	for _, s := range l.servers {
		if s.shared != nil {
			go s.shared.retire()
		}
	}
}

// Accept implements net.Listener.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.transports:
		return conn, nil
	case <-l.life.Done():
		return nil, net.ErrClosed
	}
}

// Close ends all links.
func (l *Listener) Close() error {
	l.stop()
	l.running.Wait()
	return nil
}

// Addr implements net.Listener. It is the gateway's own door.
func (l *Listener) Addr() net.Addr { return name(l.id.Door()) }

type name string

func (name) Network() string  { return "konnectivity" }
func (n name) String() string { return string(n) }

var errNoTicket = errors.New("the gateway takes no transport now")

const (
	// maxTickets bounds those that are out, and ticketLife how long each is.
	maxTickets = 256
	ticketLife = 10 * time.Second
)

// issue opens a link to each server, by a new name. The first that is dialled is kept for that transport.
func (l *Listener) issue() (mux.Ticket, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.id.NewTicket()
	if l.tickets >= maxTickets || l.shedding() {
		return t, errNoTicket
	}
	l.tickets++
	var links []*link
	used := sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.tickets--
		for _, k := range links {
			go k.retire()
		}
	})
	for _, s := range l.servers {
		links = append(links, s.open(used, t.Name()))
	}
	time.AfterFunc(ticketLife, used)
	return t, nil
}
