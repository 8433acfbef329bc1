package httpconnect

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/tunnel/linger"
	"github.com/kegress/kegress/internal/tunnel/server"
)

// service is two servers behind one address, which take connections in turn. Real ones cannot be stopped to the millisecond.
type service struct {
	*Client
	t *testing.T

	mu      sync.Mutex
	servers []*tls.Config
	dials   int
	ends    chan replicaEnd
}

// replicaEnd is a server's end of a stream.
type replicaEnd struct {
	*tls.Conn
	server *tls.Config
}

func inService(t *testing.T, test func(s *service)) {
	synctest.Test(t, func(t *testing.T) {
		public, private, _ := ed25519.GenerateKey(nil)
		template := &x509.Certificate{DNSNames: []string{"server"}, NotAfter: time.Now().Add(24 * time.Hour)}
		der, _ := x509.CreateCertificate(rand.Reader, template, template, public, private)
		leaf, _ := x509.ParseCertificate(der)
		roots := x509.NewCertPool()
		roots.AddCert(leaf)
		identity := []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}

		s := &service{t: t, ends: make(chan replicaEnd, 1), servers: []*tls.Config{{Certificates: identity}, {Certificates: identity}}}
		s.Client = New(server.TCP("server:1", dialFunc(s.accept), &tls.Config{RootCAs: roots}, "http/1.1"), new(linger.Closing), Spares{})
		test(s)
		time.Sleep(time.Minute)
	})
}

func (s *service) accept() net.Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dials++
	config := s.servers[s.dials%len(s.servers)]
	near, far := pipe.New()
	go func() {
		conn := tls.Server(far, config)
		request, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil {
			return
		}
		_, _ = io.WriteString(conn, established)
		if request.Host == "target:1" {
			s.ends <- replicaEnd{conn, config}
		}
	}()
	return near
}

func (s *service) stop(end replicaEnd) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.servers = slices.DeleteFunc(s.servers, func(config *tls.Config) bool { return config == end.server })
}

// open returns a stream's far end, and how its client sees it end after it has sent first.
func (s *service) open(first ...string) (replicaEnd, <-chan error) {
	conn, err := s.Open(context.Background(), "target:1", false)
	if err != nil {
		s.t.Fatal(err)
	}
	for _, text := range first {
		_, _ = io.WriteString(conn, text)
	}
	result := make(chan error, 1)
	go func() {
		defer conn.Close()
		_, err := io.Copy(io.Discard, conn)
		result <- err
	}()
	return <-s.ends, result
}

func TestAStreamEndsByItsOwnServer(t *testing.T) {
	for _, age := range []time.Duration{0, time.Minute} {
		// B's stream ends so long after A has stopped.
		for _, after := range []time.Duration{-10 * time.Millisecond, 0, 10 * time.Millisecond, 500 * time.Millisecond} {
			inService(t, func(s *service) {
				onA, cut := s.open()
				onB, whole := s.open()
				time.AfterFunc(age+10*time.Millisecond, func() {
					s.stop(onA)
					_ = onA.Close()
				})
				time.AfterFunc(age+10*time.Millisecond+after, func() { _ = onB.Close() })
				if cut, whole := <-cut, <-whole; !errors.Is(cut, io.ErrUnexpectedEOF) || whole != nil {
					t.Errorf("%s old, %s apart: the stopped server's stream ended with %v, and the other's with %v", age, after, cut, whole)
				}
			})
		}
	}
}

func TestAStreamThatShowsItsOwnTruncationEndsAtOnce(t *testing.T) {
	const bind = "\x30\x0c\x02\x01\x01\x60\x07\x02\x01\x03\x04\x00\x80\x00"
	for _, first := range [][]string{{bind}, {"CONNECT dc:389 HTTP/1.1\r\n\r\n", bind}} {
		inService(t, func(s *service) {
			far, result := s.open(first...)
			time.Sleep(time.Minute)
			s.stop(far)
			_ = far.Close()
			start := time.Now()
			if err := <-result; err != nil || time.Since(start) > 0 || s.dials != 1 {
				t.Errorf("%q: %v after %s, and %d connections", first, err, time.Since(start), s.dials)
			}
		})
	}
}

func TestStreamsThatEndTogetherShareFewSearches(t *testing.T) {
	const streams, dialsOfASearch = 200, 32
	inService(t, func(s *service) {
		var fars []replicaEnd
		var results []<-chan error
		for range streams {
			far, result := s.open()
			fars = append(fars, far)
			results = append(results, result)
		}
		time.Sleep(time.Minute)
		s.stop(fars[0])
		for i := 0; i < streams; i += 2 {
			_ = fars[i].Close()
		}
		for i := 0; i < streams; i += 2 {
			if <-results[i] == nil {
				t.Fatalf("stream %d of the stopped server ended as if whole", i)
			}
		}
		if more := s.dials - streams; more > maxSearches*dialsOfASearch {
			t.Errorf("it made %d connections", more)
		}
		for _, far := range fars {
			_ = far.Close()
		}
	})
}
