package front

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/front/library"
	"github.com/kegress/kegress/internal/core/front/server"
	"github.com/kegress/kegress/internal/core/front/session"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/policy"
	"github.com/kegress/kegress/internal/core/record"
	"github.com/kegress/kegress/internal/core/route"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	maxConnections = 3
	maxHead        = 8 << 10
	patience       = 10 * time.Second // for a handshake, and for a stall
	// proxyFields is what a plain request to the customer's proxy gains.
	proxyFields = "Proxy-Authorization: Basic Ym9iOnNlY3JldA==|Via: 1.1 kegress-test|"
)

// world is a server and a library on synctest's clock, whose carriers are
// pipes. The test plays the clients and the far ends. Names under "public" go
// to the customer's proxy, "direct" direct, "denied" nowhere, and others by the tunnel.
type world struct {
	*testing.T
	table    route.Config
	policy   *policy.Policy
	server   *server.Server
	library  *library.Front
	listener *listener
	registry *prometheus.Registry
	memory   *memory.Budget
	dials    chan *end
	// client and far are the latest of each.
	client, far *end

	mu       sync.Mutex
	log      bytes.Buffer
	seen     int // records that the test has been shown
	ends     []*end
	failures map[string]error // by carrier, or "dns"
}

// inWorld runs test, and then requires that nothing is left open and that no secret was logged.
func inWorld(t *testing.T, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, registry: prometheus.NewRegistry(), dials: make(chan *end, 1000), failures: map[string]error{}, listener: newListener()}
		w.memory = memory.NewBudget(memory.SidecarStream)
		w.table = route.Config{
			Customer: route.Upstream{HTTP: "bob:secret@proxy:3128", HTTPS: "bob:secret@proxy:3128", NoProxy: "a,b,.corp,10.0.0.0/8"},
			Routing: route.Routing{
				Rules:     []route.Rule{{Pattern: "direct", Route: route.Direct}, {Pattern: "denied", Route: route.Deny}},
				HTTPPorts: []uint16{80}, HTTPSPorts: []uint16{443}, LDAPPorts: []uint16{389},
			},
		}
		w.policy = &policy.Policy{Network: &policy.Network{
			AgentResolves: true, Remote: w.resolveRemote, Local: resolve, Runner: dial.NewRunner(nil),
			Tunnel: w.carrier("tunnel"), Direct: w.carrier("direct"),
			Limits: path.Limits{Timeout: 15 * time.Second, MaxPending: 100}, IdleTimeout: 30 * time.Second, Via: "1.1 kegress-test", FellBack: func() {},
		}}
		w.configure(func(*route.Config) {})
		recorder, err := record.NewRecorder(slog.New(slog.NewJSONHandler(w, nil)), w.registry)
		w.check(err)
		config := session.Config{
			Policy: func() (*policy.Policy, *fault.Error) { return w.policy, nil }, Recorder: recorder,
			Draining: context.Background(), MaxHeaderBytes: maxHead, HandshakeTimeout: patience,
		}
		w.library = &library.Front{Config: config, Export: func(e *fault.Error) error { return e }}
		config.StallTimeout = patience
		w.server = server.New(config, w.memory, maxConnections)
		go func() { _ = w.server.Serve(w.listener) }()
		defer w.finish()
		test(w)
	})
}

func (w *world) finish() {
	synctest.Wait()
	for _, e := range w.ends {
		if e.name == "client" {
			_ = e.Close()
		}
	}
	w.policy.CloseIdleConnections()
	time.Sleep(time.Hour)
	if n := w.server.Len(); n != 0 || w.open() != 0 {
		w.Errorf("the clients have left, yet there are %d sessions and the gauge is at %v", n, w.open())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.ends {
		if !e.pipe.Peer().Gone {
			w.Errorf("%s was left open", e.name)
		}
		_ = e.pipe.Close()
	}
	_ = w.listener.Close()
	if lent := w.memory.Buffers.Lent() + w.memory.Heads.Lent(); lent != 0 {
		w.Errorf("%d bytes were not returned", lent)
	}
	if strings.Contains(w.log.String(), "secret") {
		w.Errorf("a secret was logged:\n%s", &w.log)
	}
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) configure(change func(*route.Config)) {
	change(&w.table)
	var err error
	w.policy.Table, err = route.NewTable(w.table)
	w.check(err)
}

// fail makes a carrier, or "dns", fail from now on. A nil err mends it.
func (w *world) fail(what string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures[what] = err
}

func (w *world) failure(what string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failures[what]
}

// resolve leaves most names as they are, so that a dial shows them.
func resolve(_ context.Context, host string) (names.Resolved, error) {
	if addr, ok := map[string]string{"proxy": "192.0.2.1", "inside.public": "10.1.1.1"}[host]; ok {
		return names.Resolved{Addrs: []netip.Addr{netip.MustParseAddr(addr)}}, nil
	}
	return names.Resolved{Name: host}, nil
}

func (w *world) resolveRemote(ctx context.Context, host string) (names.Resolved, error) {
	if err := w.failure("dns"); err != nil && host != "proxy" {
		return names.Resolved{}, err
	}
	return resolve(ctx, host)
}

const viaProxy = "tunnel 192.0.2.1:3128"

var (
	errNoAgent = fault.New(fault.Konnectivity, fault.NoAgent, errors.New("none is connected"))
	errHang    = errors.New("the dial hangs")
)

func (w *world) carrier(name string) path.Each {
	return func(address string, hop fault.Hop) dial.Attempt {
		attempt := path.Direct(func(ctx context.Context, address string) (net.Conn, error) {
			err := w.failure(name)
			if errors.Is(err, errHang) {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			if err != nil {
				return nil, err
			}
			near, far := w.pipe(name + " " + address)
			w.dials <- far
			return near, nil
		})(address, hop)
		attempt.Key.Carrier = name
		return attempt
	}
}

func (w *world) pipe(name string) (*pipe.Conn, *end) {
	theirs, ours := pipe.New()
	e := &end{Conn: ours, pipe: ours, w: w, name: name}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ends = append(w.ends, e)
	return theirs, e
}

// connect makes a new client, which sends text.
func (w *world) connect(text string) *end {
	var conn *pipe.Conn
	conn, w.client = w.pipe("client")
	w.listener.conns <- conn
	w.client.send(text)
	return w.client
}

// dialled requires that the next dial went that way, or for "" that there was none.
func (w *world) dialled(want string) *end {
	w.Helper()
	synctest.Wait()
	var got string
	if len(w.dials) > 0 {
		w.far = <-w.dials
		got = w.far.name
	}
	if got != want {
		w.Fatalf("dialled %q, want %q", got, want)
	}
	return w.far
}

// Write takes the log.
func (w *world) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}

// recorded requires the records since the last call, each as "route [hop] result".
func (w *world) recorded(want ...string) {
	w.Helper()
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	var got []string
	fresh := w.log.String()[w.seen:]
	w.seen = w.log.Len()
	for line := range strings.Lines(fresh) {
		var r struct{ Route, Hop, Result string }
		if w.check(json.Unmarshal([]byte(line), &r)); r.Result != "" {
			got = append(got, strings.Join(strings.Fields(r.Route+" "+r.Hop+" "+r.Result), " "))
		}
	}
	if strings.Join(got, ", ") != strings.Join(want, ", ") {
		w.Fatalf("recorded %q, want %q:\n%s", got, want, fresh)
	}
}

// open reads the gauge of open connections.
func (w *world) open() float64 {
	families, err := w.registry.Gather()
	w.check(err)
	for _, family := range families {
		if family.GetName() == "kegress_open_connections" {
			return family.GetMetric()[0].GetGauge().GetValue()
		}
	}
	return -1
}

// end is the test's end of a connection. In its texts, "|" stands for CRLF.
type end struct {
	net.Conn
	pipe *pipe.Conn
	w    *world
	name string
}

// send returns once all that follows from it has happened. The text may end in <EOF>, <close> or <reset>.
func (e *end) send(text string) {
	text, halfClose := strings.CutSuffix(text, "<EOF>")
	text, fullClose := strings.CutSuffix(text, "<close>")
	text, reset := strings.CutSuffix(text, "<reset>")
	go func() {
		_, _ = io.WriteString(e, strings.ReplaceAll(text, "|", "\r\n"))
		switch {
		case halfClose:
			_ = e.pipe.CloseWrite()
		case fullClose:
			_ = e.Close()
		case reset:
			e.pipe.Reset()
		}
	}()
	synctest.Wait()
}

var dateField = regexp.MustCompile(`Date: [^|]* GMT\|`)

// read returns what has arrived, without a Date, and then <EOF> or <reset> if the stream has ended.
func (e *end) read() string {
	_ = e.SetReadDeadline(time.Now().Add(time.Millisecond))
	data, err := io.ReadAll(e)
	text := dateField.ReplaceAllString(strings.ReplaceAll(string(data), "\r\n", "|"), "")
	switch {
	case err == nil:
		return text + "<EOF>"
	case errors.Is(err, syscall.ECONNRESET):
		return text + "<reset>"
	case errors.Is(err, os.ErrDeadlineExceeded):
		return text
	}
	return text + "<" + err.Error() + ">"
}

// gets requires what read returns. In want, "…" stands for any text.
func (e *end) gets(want string) {
	e.w.Helper()
	pattern := regexp.MustCompile(`^` + strings.ReplaceAll(regexp.QuoteMeta(strconv.Quote(want)), "…", ".*") + `$`)
	if got := e.read(); !pattern.MatchString(strconv.Quote(got)) || strings.Contains(got, "secret") {
		e.w.Fatalf("%s got\n%.600q, want\n%.600q", e.name, got, want)
	}
}

type listener struct {
	conns  chan net.Conn
	closed context.Context
	close  context.CancelFunc
}

func newListener() *listener {
	l := &listener{conns: make(chan net.Conn, 1)}
	l.closed, l.close = context.WithCancel(context.Background())
	return l
}

// Accept takes a nil connection for a lack of descriptors.
func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		if conn == nil {
			return nil, syscall.EMFILE
		}
		return conn, nil
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.close()
	return nil
}

func (*listener) Addr() net.Addr { return nil }

// each runs test for every row of a table, in a world of its own.
func each[Row any](t *testing.T, rows map[string]Row, test func(w *world, row Row)) {
	for name, row := range rows {
		t.Run(name, func(t *testing.T) { inWorld(t, func(w *world) { test(w, row) }) })
	}
}
