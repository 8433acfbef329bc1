package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"time"
)

// listMetrics scrapes a running kegress. A metric with labels shows only once
// it has counted something, so one request goes directly and succeeds, and
// one needs DNS through a tunnel whose server hangs up.
func listMetrics(ctx context.Context, t tree) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	defer origin.Close()
	konnectivity, err := listenAndHangUp()
	if err != nil {
		return nil, err
	}
	defer konnectivity.Close()
	k, err := startKegress(ctx, t, konnectivity.Addr())
	if err != nil {
		return nil, err
	}
	defer k.stop()

	direct := &http.Transport{DisableKeepAlives: true}
	for {
		if _, err = get(ctx, direct, k.admin+"/readyz"); err == nil {
			break
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-k.exited: // also at the deadline
			return nil, fmt.Errorf("kegress serve did not get ready: %w\n%s", err, k.log.String())
		}
	}
	proxied := &http.Transport{DisableKeepAlives: true, Proxy: http.ProxyURL(k.proxy)}
	for _, target := range []string{origin.URL, "http://name.test/"} {
		if _, err := get(ctx, proxied, target); err != nil {
			return nil, err
		}
	}
	// A request may be counted a moment after its reply.
	for {
		text, err := get(ctx, direct, k.admin+"/metrics")
		if err != nil {
			return nil, err
		}
		if !requestsOpen.MatchString(text) {
			return parseMetrics(text), nil
		}
		time.Sleep(20 * time.Millisecond)
	}
}

var (
	requestsOpen = regexp.MustCompile(`(?m)^kegress_open_connections [1-9]`)
	sample       = regexp.MustCompile(`(?m)^(kegress_\w+)(\{.*\})? `)
	label        = regexp.MustCompile(`[{,](\w+)="`)
)

// parseMetrics returns items such as "kegress_bytes_total" and "kegress_bytes_total{route}".
func parseMetrics(text string) []string {
	var items []string
	for _, s := range sample.FindAllStringSubmatch(text, -1) {
		items = append(items, s[1])
		for _, l := range label.FindAllStringSubmatch(s[2], -1) {
			items = append(items, s[1]+"{"+l[1]+"}")
		}
	}
	slices.Sort(items)
	return slices.Compact(items)
}

func get(ctx context.Context, transport *http.Transport, target string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return "", err
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func listenAndHangUp() (net.Listener, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = conn.Close()
		}
	}()
	return l, nil
}
