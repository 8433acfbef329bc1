package httpconnect

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/tunnel/agents"
	"github.com/kegress/kegress/internal/tunnel/linger"
	"github.com/kegress/kegress/internal/tunnel/server"
)

// What the servers write, word for word.
const (
	earlyOK     = "HTTP/1.1 200 OK\r\nDate: Mon, 02 Jan 2006 15:04:05 GMT\r\nTransfer-Encoding: chunked\r\n\r\n"
	invalidPort = "dial tcp: address 99999: invalid port"
	refusedText = "dial tcp 10.0.0.1:7: connect: connection refused"
)

// play is the server's side of one connection, after the CONNECT. The connection ends with it.
type play func(*peer)

// peer is the server's end of a connection.
type peer struct {
	net.Conn
	gone <-chan struct{} // closed when the client has closed
}

// say makes one write of each piece, a millisecond apart.
func (p *peer) say(pieces ...string) {
	for _, piece := range pieces {
		time.Sleep(time.Millisecond)
		_, _ = io.WriteString(p, piece)
	}
}

func says(pieces ...string) play { return func(p *peer) { p.say(pieces...) } }

func saysAndStays(pieces ...string) play {
	return func(p *peer) {
		p.say(pieces...)
		<-p.gone
	}
}

// An early-200 server's three answers to a probe.
var (
	agentLives  = says(earlyOK, lateRefusal, invalidPort)
	agentFrozen = saysAndStays(earlyOK)
	noAgent     = says(earlyOK)
)

// script is a server in http-connect mode, on pipes, for use inside synctest.
type script struct {
	*agents.Agents
	runner *dial.Runner
	t      *testing.T

	mu     sync.Mutex
	dials  []play // one for each dial to a target; the last is repeated
	probe  play
	probes int
	sent   []string // by the client, on each dial to a target
}

func newScript(t *testing.T, probe play, dials ...play) *script {
	s := &script{t: t, probe: probe, dials: dials}
	s.runner = dial.NewRunner(func(dial.Winner) {})
	s.Agents = agents.New(New(server.Unix("script", s.listener()), new(linger.Closing), Spares{}), s.runner, func() {})
	t.Cleanup(func() {
		s.Close()
		time.Sleep(time.Hour) // for the plays to end
	})
	return s
}

func (s *script) Dial(ctx context.Context, address string) (net.Conn, error) {
	result, err := s.runner.Run(ctx, func(_ context.Context, d *dial.Dial) error { return d.Try([]dial.Attempt{s.Attempt(address)}) })
	return result.Conn, err
}

type dialFunc func() net.Conn

func (f dialFunc) DialContext(context.Context, string, string) (net.Conn, error) { return f(), nil }

func (s *script) listener() dialFunc {
	return func() net.Conn {
		near, far := net.Pipe()
		go s.serve(far)
		return near
	}
}

func (s *script) serve(conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	request, err := http.ReadRequest(in)
	if err != nil {
		return
	}
	s.mu.Lock()
	next, record := s.probe, io.Discard
	if strings.HasSuffix(request.Host, ":99999") {
		s.probes++
	} else {
		next, record = s.dials[min(len(s.sent), len(s.dials)-1)], recorder{s, len(s.sent)}
		s.sent = append(s.sent, "")
	}
	s.mu.Unlock()
	gone := make(chan struct{})
	go func() { // in place of the kernel's buffer
		defer close(gone)
		_, _ = io.Copy(record, in)
	}()
	next(&peer{conn, gone})
}

type recorder struct {
	script *script
	dial   int
}

func (r recorder) Write(p []byte) (int, error) {
	r.script.mu.Lock()
	defer r.script.mu.Unlock()
	r.script.sent[r.dial] += string(p)
	return len(p), nil
}

func (s *script) setProbe(probe play) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.probe = probe
}

func (s *script) open() (net.Conn, error) {
	conn, err := s.Dial(s.t.Context(), "10.0.0.1:7")
	if err == nil {
		s.t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(10 * time.Minute))
	}
	return conn, err
}

// ask dials, sends request unless it is empty, and reads to the end. The error is the first of any step.
func (s *script) ask(request string) (string, error) {
	conn, err := s.open()
	if err == nil && request != "" {
		_, err = io.WriteString(conn, request)
	}
	if err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	return string(reply), err
}

// wantSent requires one dial to the target for each text, which it carried.
func (s *script) wantSent(texts ...string) {
	s.t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.sent, texts) {
		s.t.Errorf("the dials carried %q, want %q", s.sent, texts)
	}
}

func (s *script) probeCount() int {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.probes
}
