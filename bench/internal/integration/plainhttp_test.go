package integration

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
	"github.com/kegress/kegress/proxy"
)

// eachServer runs test on a server that answers after its dial, in both modes, and on one that answers before.
func eachServer(t *testing.T, test func(t *testing.T, options lab.TunnelOptions)) {
	labtest.EachMode(t, func(t *testing.T, mode string) { test(t, lab.TunnelOptions{Mode: mode}) })
	t.Run(labtest.EarlyOK, func(t *testing.T) {
		test(t, lab.TunnelOptions{Mode: lab.HTTPConnect, Konnectivity: labtest.Konnectivity(t, labtest.EarlyOK)})
	})
}

func TestAnUploadsEarlyRefusalArrives(t *testing.T) {
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) }))
	defer origin.Close()
	eachServer(t, func(t *testing.T, options lab.TunnelOptions) {
		options.Ports = map[string]string{"8413": origin.Listener.Addr().String()}
		l, server := labtest.Start(t, options)
		sidecar := labtest.Must(labtest.Must(subject.Kegress(labtest.Kegress(t)))(t).Start(subject.At(l, server), subject.Settings{}))(t)
		defer sidecar.Stop()
		by := func(scheme string) http.RoundTripper {
			return &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: scheme, Host: sidecar.Endpoints[client.Forward].Address})}
		}
		for name, transport := range map[string]http.RoundTripper{"plain": by("http"), "SOCKS5": by("socks5"), "RoundTrip": newDialer(t, libraryConfig(l, server))} {
			t.Run(name, func(t *testing.T) {
				c := &http.Client{Transport: transport, Timeout: client.Timeout}
				defer c.CloseIdleConnections()
				crowd(t, 40, 1, func() error {
					req, _ := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://upload.corp.test:8413/", lab.Pattern(8<<20))
					req.ContentLength = 8 << 20
					resp, err := c.Do(req)
					if err != nil {
						return err
					}
					if _ = resp.Body.Close(); resp.StatusCode != http.StatusRequestEntityTooLarge {
						return errors.New(resp.Status)
					}
					return nil
				})
			})
		}
	})
}

// postOn sends an 8 KB POST, and returns the reply's status and body.
func postOn(conn net.Conn) (string, error) {
	_ = conn.SetDeadline(time.Now().Add(client.Timeout))
	if _, err := fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: a.public.test\r\nContent-Length: 8192\r\n\r\n%s", strings.Repeat("x", 8192)); err != nil {
		return "", err
	}
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(resp.Body)
	return resp.Status + ": " + string(body), err
}

func TestDialToPort80WithoutAnAgent(t *testing.T) {
	eachServer(t, func(t *testing.T, options lab.TunnelOptions) {
		options.NoAgent = true
		l, server := labtest.Start(t, options)
		config := libraryConfig(l, server)
		config.CustomerProxy.HTTP = somewhere + ":" + lab.ProxyPort // or the lookup would be what fails
		conn, err := newDialer(t, config).Dial("tcp", "a.public.test:80")
		if errors.Is(err, proxy.NoAgent) {
			return
		}
		if labtest.Check(t, err); !server.EarlyOK {
			t.Error("the dial succeeded")
		}
		defer conn.Close()
		if got, err := postOn(conn); !strings.HasPrefix(got, "503 konnectivity: no agent") {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestAStreamToPort80LivesOn(t *testing.T) {
	eachServer(t, func(t *testing.T, options lab.TunnelOptions) {
		t.Parallel()
		l, server := labtest.Start(t, options)
		d := newDialer(t, libraryConfig(l, server))
		dial := func() net.Conn {
			conn := labtest.Must(d.Dial("tcp", "a.public.test:80"))(t)
			t.Cleanup(func() { _ = conn.Close() })
			return conn
		}
		works := func(when string, conn net.Conn) {
			if got, err := postOn(conn); got != "200 OK: reached by "+string(lab.ViaTunnelProxy)+"\n" {
				t.Errorf("%s: got %q, %v", when, got, err)
			}
		}
		used, unused := dial(), dial()
		time.Sleep(11 * time.Second)
		works("after 11 s", used)
		fresh := dial()
		labtest.Check(t, d.Close())
		works("used before Close", used)
		works("unused until Close", unused)
		works("dialled just before Close", fresh)
	})
}
