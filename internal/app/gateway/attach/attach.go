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

// Config describes a [Listener]. Its functions must not be nil.
type Config struct {
	// Dial returns a connection to any of the servers, with its TLS.
	Dial func(context.Context) (net.Conn, error)
	// Foreign connects to a target for another client of a server, as an agent would. serve is then given that client.
	Foreign func(ctx context.Context, address string) (serve func(net.Conn), err error)
	Log     *slog.Logger
	// Place is the gateway's, and Offering whether it starts with the shared doors.
	Place    mux.Place
	Offering bool
}

// Listener accepts transports.
type Listener struct {
	Config
	id         mux.ID
	life       context.Context
	stop       context.CancelFunc
	running    sync.WaitGroup
	transports chan net.Conn
	news       chan struct{} // has an element once the next look may be due sooner
	failures   rate.Sometimes
	strays     *rate.Limiter

	mu      sync.Mutex
	servers map[string]*server // by their IDs
	count   int                // of servers, as they last said
	// missingSince is when a server was last lost, and refusals counts the looks in a row that were refused.
	missingSince time.Time
	refusals     int
	tickets      int
}

// Listen starts to look for the servers. It does not wait for one.
func Listen(config Config) *Listener {
	l := &Listener{
		Config: config, id: mux.NewID(), transports: make(chan net.Conn), news: make(chan struct{}, 1),
		servers: map[string]*server{}, count: 1, missingSince: time.Now(),
		failures: rate.Sometimes{Interval: time.Minute}, strays: rate.NewLimiter(rate.Every(strayEvery), maxStrays),
	}
	l.life, l.stop = context.WithCancel(context.Background())
	l.running.Go(l.seek)
	return l
}

// Servers returns how many it is attached to, and how many there are.
func (l *Listener) Servers() (attached, all int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.attached(), l.count
}

// attached runs with mu held.
func (l *Listener) attached() (n int) {
	for _, s := range l.servers {
		if !s.silent {
			n++
		}
	}
	return n
}

// Ready reports whether a sidecar can reach it.
func (l *Listener) Ready() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.attached() > 0 && !l.shedding()
}

// Offer opens the shared doors, or gives them up so that new sessions go to other gateways. Its own sessions can always resume.
func (l *Listener) Offer(offering bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.Offering = offering
	for _, s := range l.servers {
		s.followOffering()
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
