package path

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/internal/base/dial"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/tunnel"
)

func TestAnAgentsFailureNamesTheHopEarlyOrLate(t *testing.T) {
	for outcome, want := range map[error]string{
		nil:                   "ok",
		tunnel.ErrRefused:     "customer-proxy: refused",
		tunnel.ErrNoAgent:     "konnectivity: no agent, unserved",
		tunnel.ErrTLS:         "konnectivity: tls failure, unserved",
		tunnel.ErrAgentSilent: "agent: timeout, unserved",
		context.Canceled:      "client: canceled",
	} {
		for _, late := range []bool{false, true} {
			bubble(t, func(t *testing.T) {
				open := func(context.Context, bool) (net.Conn, error) {
					near, _ := pipe.New()
					if late {
						return unconfirmed{near, outcome}, nil
					}
					return near, outcome
				}
				explain := func(err error) (dial.Scope, error) { return dial.OfAddress, err }
				var unserved string
				carrier := ByAgent(func(string) dial.Attempt { return dial.Attempt{Open: open, Explain: explain} }, func() { unserved = ", unserved" })
				conn, err := AsDialer(dial.NewRunner(nil), carrier, fault.CustomerProxy)(t.Context(), "a.test:7")
				if err == nil {
					err = dial.Wait(t.Context(), conn)
					_ = conn.Close()
				}
				got := "ok"
				if err != nil {
					got = fault.Blame(err, "", "").Summary()
				}
				if got+unserved != want {
					t.Errorf("%v, late %t: got %s, want %s", outcome, late, got+unserved, want)
				}
			})
		}
	}
}

func TestTCPIsOrdinary(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	to, _ := target.Parse(l.Addr().String())
	conn, err := newPath(Leg{Carrier: Direct(DialTCP)}).Dial(ctx, Request{Target: to})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if info := conn.Info(); !info.HalfClose || info.SharedQueue || conn.Conn.RemoteAddr().String() != l.Addr().String() {
		t.Errorf("got %+v", info)
	}
}

// reaching is a path on which every name has connect behind it.
func reaching(connect DialFunc) *Path {
	resolve := func(_ context.Context, host string) (names.Resolved, error) { return names.Resolved{Name: host}, nil }
	return newPath(Leg{Carrier: Direct(connect), Resolve: resolve})
}

// answering is a path to a peer that answers a request's head with reply.
func answering(reply string) *Path {
	return reaching(func(context.Context, string) (net.Conn, error) {
		near, far := pipe.New()
		go func() {
			if _, err := http.ReadRequest(bufio.NewReader(far)); err == nil {
				_, _ = io.WriteString(far, reply)
			}
		}()
		return near, nil
	})
}

func TestProxied(t *testing.T) {
	noAgent := func(context.Context, string) (net.Conn, error) {
		return nil, fault.New(fault.Konnectivity, fault.NoAgent, nil)
	}
	for p, want := range map[*Path]string{
		answering("HTTP/1.1 200 OK\r\n\r\n"):                                  "",
		answering("HTTP/1.1 403 secret\r\n\r\n"):                              "mgmt-proxy: proxy 403",
		answering("HTTP/1.1 407 secret\r\n\r\n"):                              "mgmt-proxy: proxy 407",
		answering("HTTP/1.1 503 No\r\nX-Squid-Error: ERR_DNS_FAIL 0\r\n\r\n"): "target: no such host",
		answering("HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 32<<10)):     "mgmt-proxy: bad reply",
		answering("secret"): "mgmt-proxy: bad reply",
		answering(""):       "mgmt-proxy: timeout",
		reaching(noAgent):   "konnectivity: no agent",
	} {
		bubble(t, func(t *testing.T) {
			p.Runner = dial.NewRunner(nil)
			p.Proxy = &Proxy{Target: toName.Target, Hop: fault.ManagementProxy}
			conn, err := p.Dial(t.Context(), toName)
			if err == nil {
				if _ = conn.Close(); want != "" || conn.Info().HalfClose {
					t.Errorf("got a stream with %+v, want %q", conn.Info(), want)
				}
			} else if fault.Blame(err, "", "").Summary() != want || strings.Contains(err.Error(), "secret") {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
}

func TestAPoolBoundsAReply(t *testing.T) {
	for reply, want := range map[string]string{
		"": "timeout", "HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", MaxReplyHead): "exceeded",
	} {
		bubble(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), ReplyTimeout+time.Second)
			defer cancel()
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://a.test/", nil)
			if _, err := NewPool(answering(reply), "", PoolConfig{}).RoundTrip(req); ctx.Err() != nil || !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		})
	}
}
