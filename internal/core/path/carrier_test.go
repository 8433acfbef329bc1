package path

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/internal/base/early"
	"github.com/kegress/kegress/internal/base/pipe"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/tunnel"
)

func TestKonnectivityNamesTheHopEarlyOrLate(t *testing.T) {
	for outcome, want := range map[error]string{
		nil:                   "ok [true]",
		tunnel.ErrRefused:     "customer-proxy: refused [true]",
		tunnel.ErrNoAgent:     "konnectivity: no agent [false]",
		tunnel.ErrTLS:         "konnectivity: tls failure [false]",
		tunnel.ErrAgentSilent: "agent: timeout [false]",
		context.Canceled:      "client: canceled []",
	} {
		for _, late := range []bool{false, true} {
			bubble(t, func(t *testing.T) {
				var reached []bool
				k := Konnectivity{Reached: func(yes bool) { reached = append(reached, yes) }, Tunnel: DialFunc(func(context.Context, string) (net.Conn, error) {
					near, _ := pipe.New()
					if late {
						return early.New(attempt{near, true, outcome}), nil
					}
					return near, outcome
				})}
				got := "ok"
				conn, err := k.Connect(t.Context(), "a.test:7", fault.CustomerProxy)
				if err == nil {
					err = early.Wait(t.Context(), conn.Conn)
					_ = conn.Close()
				}
				if failure, ok := errors.AsType[*fault.Error](err); ok {
					got = failure.Summary()
				} else if info := conn.Info(); err != nil || info.HalfClose || !info.SharedQueue {
					t.Errorf("got %v with %+v", err, info)
				}
				if got = fmt.Sprint(got, " ", reached); got != want {
					t.Errorf("%v, late %t: got %s, want %s", outcome, late, got, want)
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
	conn, err := TCP{}.Connect(ctx, l.Addr().String(), fault.Target)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if info := conn.Info(); !info.HalfClose || info.SharedQueue || conn.Conn.RemoteAddr().String() != l.Addr().String() {
		t.Errorf("got %+v", info)
	}
}

// answering is a path to a proxy that answers a request's head with itself.
type answering string

func (reply answering) Dial(context.Context, Request) (Conn, error) {
	near, far := pipe.New()
	go func() {
		if _, err := http.ReadRequest(bufio.NewReader(far)); err == nil {
			_, _ = io.WriteString(far, string(reply))
		}
	}()
	return NewConn(near, Info{HalfClose: true}), nil
}

func TestProxied(t *testing.T) {
	for below, want := range map[Path]string{
		answering("HTTP/1.1 200 OK\r\n\r\n"):                                  "",
		answering("HTTP/1.1 403 secret\r\n\r\n"):                              "mgmt-proxy: proxy 403",
		answering("HTTP/1.1 407 secret\r\n\r\n"):                              "mgmt-proxy: proxy 407",
		answering("HTTP/1.1 503 No\r\nX-Squid-Error: ERR_DNS_FAIL 0\r\n\r\n"): "target: no such host",
		answering("HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 32<<10)):     "mgmt-proxy: bad reply",
		answering("secret"): "mgmt-proxy: bad reply",
		answering(""):       "mgmt-proxy: timeout",
		Refusing{fault.New(fault.Konnectivity, fault.NoAgent, nil)}: "konnectivity: no agent",
	} {
		bubble(t, func(t *testing.T) {
			conn, err := (&Proxied{Below: below, Hop: fault.ManagementProxy}).Dial(t.Context(), toName)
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
	for reply, want := range map[answering]string{
		"": "timeout", answering("HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", MaxReplyHead)): "exceeded",
	} {
		bubble(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), ReplyTimeout+time.Second)
			defer cancel()
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://a.test/", nil)
			if _, err := NewPool(reply, "", PoolConfig{}).RoundTrip(req); ctx.Err() != nil || !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		})
	}
}
