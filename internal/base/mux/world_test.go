package mux

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/pipe"
)

func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(1) // go.dev/issue/78156
	goleak.VerifyTestMain(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// testBudget has 8 MiB for windows, and minBudget is that of a container of 64 MiB.
const testBudget, minBudget = 24 << 20, 3 << 20

var errNoAgent = errors.New("no agent")

// world is a sidecar, a gateway, and the links between them.
type world struct {
	*testing.T
	client   *Client
	session  *Session
	accepted chan *Stream
	servers  []*Server

	mu     sync.Mutex
	server *Server // the one that a dial reaches, if any
	links  []*link
	shape  func(*link) // prepares each new link
	pauses []Pause
}

func newWorld(t *testing.T, shape func(*link)) *world {
	w := &world{T: t, accepted: make(chan *Stream, 4096), shape: shape}
	w.reach(w.newServer("here"))
	w.client = &Client{Budget: newBudget(testBudget), Dial: w.dial, Recovered: func(_ *Session, p Pause) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.pauses = append(w.pauses, p)
	}}
	w.session = must(w.client.Connect(context.Background()))
	return w
}

// widen starts again, with a session as an attached gateway has it.
func (w *world) widen() {
	w.session.Abort()
	server := w.newServer("attached")
	server.Wide, server.Budget, w.client.Wide = true, newBudget(4*testBudget), true
	w.reach(server)
	w.session = must(w.client.Connect(context.Background()))
}

func (w *world) close() {
	w.session.Abort()
	for _, server := range w.servers {
		for _, s := range server.all() {
			s.Abort()
		}
	}
	w.each((*link).cut)
}

func inWorld(t *testing.T, shape func(*link), test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, shape)
		defer time.Sleep(2 * MaxPause) // for what a test has left half done to time out
		defer w.close()
		test(w)
	})
}

func (w *world) newServer(place string) *Server {
	server := &Server{Budget: newBudget(testBudget), MaxSessions: 4, Admit: admitAll, Name: "gw", Place: PlaceOf(place), Accept: func(st *Stream, _ Request) { w.accepted <- st }}
	w.servers = append(w.servers, server)
	return server
}

func (w *world) reach(server *Server) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.server = server
}

func (w *world) dial(context.Context) (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.server == nil {
		return nil, errNoAgent
	}
	l := newLink()
	if w.links = append(w.links, l); w.shape != nil {
		w.shape(l)
	}
	near, far := l.start()
	go func(server *Server) { _, _, _ = server.Attach(far) }(w.server)
	return near, nil
}

func (w *world) each(do func(*link)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.links {
		do(l)
	}
}

func (w *world) open() (near, far *Stream) {
	near = must(w.session.Open("a.test:1", ""))
	far = <-w.accepted
	far.Grant()
	must(0, near.Await(context.Background()))
	return near, far
}

// link stands for a Konnectivity stream. Its queue has no bound, so only the protocol limits what it holds.
type link struct {
	delay time.Duration // each way
	rate  atomic.Int64  // bytes a second each way, unless 0
	// After so many bytes up, or down, fail is called.
	failAt [2]int64
	fail   func(*link)

	ends   [2]*pipe.Conn
	queued [2]atomic.Int64
	gate   sync.Mutex
	thawed chan struct{} // nil unless frozen
	over   chan struct{}
}

const up, down = 0, 1

func newLink() *link { return &link{failAt: [2]int64{-1, -1}, over: make(chan struct{})} }

func (l *link) start() (near, far net.Conn) {
	near, l.ends[up] = pipe.New()
	far, l.ends[down] = pipe.New()
	go l.pass(up)
	go l.pass(down)
	return near, far
}

func (l *link) cut() {
	l.gate.Lock()
	defer l.gate.Unlock()
	select {
	case <-l.over:
	default:
		close(l.over)
		_, _ = l.ends[up].Close(), l.ends[down].Close() // Konnectivity shows a cut as an EOF
	}
}

func (l *link) freeze() {
	l.gate.Lock()
	defer l.gate.Unlock()
	if l.thawed == nil {
		l.thawed = make(chan struct{})
	}
}

func (l *link) thaw() {
	l.gate.Lock()
	defer l.gate.Unlock()
	if l.thawed != nil {
		close(l.thawed)
		l.thawed = nil
	}
}

func (l *link) awaitThaw() {
	l.gate.Lock()
	thawed := l.thawed
	if l.gate.Unlock(); thawed != nil {
		select {
		case <-thawed:
		case <-l.over:
		}
	}
}

func (l *link) pass(way int) {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 4096)
	go func() {
		defer close(pieces)
		var free time.Time
		for buf := make([]byte, 16<<10); ; {
			n, err := l.ends[way].Read(buf)
			if err != nil {
				return
			}
			if now := time.Now(); free.Before(now) {
				free = now
			}
			if l.queued[way].Add(int64(n)); l.rate.Load() > 0 {
				free = free.Add(time.Duration(n) * time.Second / time.Duration(l.rate.Load()))
			}
			pieces <- piece{slices.Clone(buf[:n]), free.Add(l.delay)}
		}
	}()
	left := l.failAt[way]
	for p := range pieces {
		time.Sleep(time.Until(p.due))
		l.awaitThaw()
		data := p.data
		if left >= 0 && left < int64(len(data)) {
			_, _ = l.ends[1-way].Write(data[:left])
			data = data[left:]
			l.fail(l)
			l.awaitThaw()
		}
		_, _ = l.ends[1-way].Write(data) // fails once the link is cut
		left -= int64(len(p.data))
		l.queued[way].Add(-int64(len(p.data)))
	}
	l.awaitThaw()
	l.cut()
}

func noise(seed uint64, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data)
	return data
}

// fill writes until the stream takes no more.
func fill(st io.Writer) {
	for chunk := make([]byte, 32<<10); ; {
		if _, err := st.Write(chunk); err != nil {
			return
		}
	}
}

// works requires a message to get through, each way.
func (w *world) works(near, far net.Conn) {
	w.Helper()
	for _, way := range [][2]net.Conn{{near, far}, {far, near}} {
		want, got := noise(1, 3000), make([]byte, 3000)
		_, err := way[0].Write(want)
		if err == nil {
			_, err = io.ReadFull(way[1], got)
		}
		if err != nil || !bytes.Equal(got, want) {
			w.Fatalf("the stream does not work: %v", err)
		}
	}
}

// counter is a reader's end.
type counter struct{ atomic.Int64 }

func (c *counter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

// download moves bytes to the sidecar for as long as the stream lives.
func (w *world) download() *counter {
	near, far := w.open()
	got := new(counter)
	go fill(far)
	go func() { _, _ = near.WriteTo(got) }()
	return got
}

func newBudget(size int64) *Budget {
	pool := new(memory.Pool)
	pool.Resize(size)
	return NewBudget(pool)
}

func (b *Budget) lent() int64 { return b.windows.Lent() + b.queues.Lent() + b.flights.Lent() }

func admitAll() (func(), error) { return func() {}, nil }
