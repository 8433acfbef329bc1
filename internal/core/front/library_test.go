package front

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
)

func (w *world) dial(address string) (*end, error) {
	to, err := target.Parse(address)
	conn, err := w.library.Dial(w.Context(), to, "", err)
	return &end{Conn: conn, w: w, name: "caller"}, err
}

// roundTrip starts a request, which change may adjust. Its result is nil for a whole 200.
func (w *world) roundTrip(method, url string, change func(*http.Request)) <-chan error {
	req, err := http.NewRequestWithContext(w.Context(), method, url, nil)
	w.check(err)
	if req.Header.Set("User-Agent", ""); change != nil {
		change(req)
	}
	done := make(chan error, 1)
	go func() {
		resp, err := w.library.RoundTrip(req)
		if err == nil {
			_, err = io.Copy(io.Discard, resp.Body)
			if _ = resp.Body.Close(); resp.StatusCode != http.StatusOK {
				err = errors.New(resp.Status)
			}
		}
		done <- err
	}()
	return done
}

func TestDialToPort80ByWayOfTheProxy(t *testing.T) {
	each(t, map[string]bool{"unused for long": false, "the proxy has closed meanwhile": true}, func(w *world, closes bool) {
		caller, err := w.dial("public:80")
		w.check(err)
		defer caller.Close()
		if w.dialled(viaProxy); closes {
			w.far.send("<close>")
		}
		time.Sleep(time.Hour)
		if caller.send(gotGet); closes {
			w.dialled(viaProxy)
		}
		for range 2 {
			w.far.gets("GET http://public/ HTTP/1.1|Host: public|" + proxyFields + "|")
			w.far.send(ok)
			caller.gets(ok)
			w.recorded("tunnel-proxy ok")
			time.Sleep(time.Hour)
			caller.send(gotGet)
		}
	})
}

func TestDialFails(t *testing.T) {
	each(t, map[string]string{
		"public:80": "tunnel-proxy konnectivity no-agent", "a:80": "tunnel konnectivity no-agent", "denied:80": "deny kegress denied", "a": "client bad-request",
	}, func(w *world, record string) {
		w.fail("tunnel", errNoAgent)
		_, err := w.dial(w.Name()[len("TestDialFails/"):])
		if failure, _ := errors.AsType[*fault.Error](err); failure == nil || !strings.HasSuffix(record, string(failure.Cause)) {
			w.Errorf("got %v", err)
		}
		w.recorded(record)
	})
}

func TestDialledStreams(t *testing.T) {
	type row struct{ address, way, end, record string }
	each(t, map[string]row{
		"tunnel": {"a:22", "tunnel a:22", "<EOF>", "tunnel ok"},
		"direct": {"direct:22", "direct direct:22", "<EOF>", "direct ok"},
		"broken": {"a:22", "tunnel a:22", "<reset>", "tunnel konnectivity broken"},
	}, func(w *world, r row) {
		caller, err := w.dial(r.address)
		w.check(err)
		caller.send("hi")
		if halfClosed := sock.CloseWrite(caller.Conn); halfClosed != (r.address == "direct:22") {
			w.Errorf("half-closed: %t", halfClosed)
		}
		w.dialled(r.way).gets("hi…")
		w.far.send("bye" + r.end)
		caller.gets("bye" + r.end)
		_, _ = caller.Close(), caller.Close()
		w.recorded(r.record)
	})
}

func TestRoundTripAddresses(t *testing.T) {
	type row struct{ url, opaque, way, want string }
	const proxied = " HTTP/1.1|Host: public|" + proxyFields + "|"
	each(t, map[string]row{
		"tunnel":            {"http://u:secret@a//x%2f", "", toA, "GET //x%2f HTTP/1.1|Host: other||"},
		"proxy":             {"http://public:80//x%2f", "", viaProxy, "GET http://public//x%2f" + proxied},
		"an opaque path":    {"http://public?q", "/x%2f", viaProxy, "GET http://public/x%2f?q" + proxied},
		"an opaque address": {"http://public", "//denied/x%2f", viaProxy, "GET http://public/x%2f" + proxied},
	}, func(w *world, r row) {
		done := w.roundTrip("GET", r.url, func(req *http.Request) { req.Host, req.URL.Opaque = "other", r.opaque })
		w.dialled(r.way).gets(r.want)
		w.far.send(ok)
		w.check(<-done)
	})
}

func TestRoundTripSendsAPostOnce(t *testing.T) {
	each(t, map[string]string{"key": "Idempotency-Key", "old key": "X-Idempotency-Key"}, func(w *world, key string) {
		done := w.roundTrip("GET", "http://a/", nil)
		w.dialled(toA).send(ok)
		w.check(<-done)
		done = w.roundTrip("POST", "http://a/", func(req *http.Request) { req.Header.Set(key, "1") })
		w.far.gets(gotGet + "POST …" + strings.ToLower(key) + ": 1||")
		w.far.send("<close>")
		if w.dialled(""); <-done == nil {
			w.Error("it succeeded")
		}
	})
}

func TestRoundTripQuotesNoReply(t *testing.T) {
	each(t, map[string][2]string{
		"status 099": {"HTTP/1.1 099 secret||", "customer-proxy bad-reply"},
		"not HTTP":   {"secret||", "customer-proxy bad-reply"},
		"no colon":   {status + "secret||", "customer-proxy bad-reply"},
		"a field":    {status + "X: secret\x01||", "customer-proxy bad-reply"},
		"a length":   {status + "Content-Length: 1|Content-Length: secret||", "customer-proxy bad-reply"},
		"a trailer":  {status + chunked + "0|secret||", "target broken"},
		"407":        {"HTTP/1.1 407 secret||", "customer-proxy proxy-407"},
	}, func(w *world, r [2]string) {
		done := w.roundTrip("GET", "http://public/", nil)
		w.dialled(viaProxy).send(r[0] + "<close>")
		if err := <-done; err == nil || strings.Contains(err.Error(), "secret") {
			w.Errorf("got %v", err)
		}
		w.recorded("tunnel-proxy " + r[1])
	})
}

func TestRoundTripSpeaksHTTP2IfOffered(t *testing.T) {
	each(t, map[string][]string{"HTTP/2.0": {"h2", "http/1.1"}, "HTTP/1.1": nil}, func(w *world, offer []string) {
		var originTLS *tls.Config
		originTLS, w.policy.OriginTLS = w.certify()
		w.policy.OriginTLS.NextProtos = offer
		spoken, l := make(chan string, 1), newListener()
		origin := &http.Server{TLSConfig: originTLS, Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { spoken <- r.Proto })}
		go func() { _ = origin.ServeTLS(l, "", "") }()
		defer origin.Close()
		done := w.roundTrip("GET", "https://a/", nil)
		l.conns <- w.dialled("tunnel a:443").pipe
		if w.check(<-done); !strings.HasSuffix(w.Name(), <-spoken) {
			w.Error("the other protocol was spoken")
		}
		w.recorded("tunnel ok")
	})
}
