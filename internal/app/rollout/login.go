package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	netproxy "golang.org/x/net/proxy"

	"github.com/kegress/kegress/internal/app/explain"
	"github.com/kegress/kegress/internal/app/inject"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/dialer"
	faults "github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/probe"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/internal/core/secrets"
	"github.com/kegress/kegress/proxy"
	"github.com/kegress/kegress/tunnel"
)

// loginTimeout outlasts a probe whose every hop is slow.
const loginTimeout = 90 * time.Second

// outcome is how one login fares in one pod.
type outcome struct {
	// Served is set if it works through the running sidecar, as the OAuth server makes it. Any sidecar can be asked that, HyperShift's too.
	Served bool `json:"served,omitempty"`
	// Probe is kegress's own, with no fallback. It is empty for a pod that does not monitor the URL.
	Probe string `json:"probe,omitempty"`

	// failure is empty if neither has failed.
	failure string
}

// What a probe can find.
const (
	passed = "passed"
	// tunnelBroken is a fault between the sidecar and the Konnectivity server, or in the sidecar itself.
	tunnelBroken = "tunnel-broken"
	failed       = "failed"
)

// worseThan does not let a fallback hide a broken tunnel. Of a pod without a probe it is not known which way a login took.
func (o outcome) worseThan(before outcome) bool {
	switch {
	case before.Served && !o.Served:
		return true
	case before.Probe == "":
		return before.Served && o.Probe == tunnelBroken
	}
	return before.Probe == passed && o.Probe != passed
}

// tryLogin returns an error only if the login could not be tried.
func (a *api) tryLogin(ctx context.Context, in pod, url, ca string) (o outcome, err error) {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	listener := in.sidecars.ListenerFor(url)
	var probed, served string
	if monitored, _ := in.sidecars.Monitors(); slices.Contains(monitored, url) && in.runsKegress() {
		o.Probe, probed, err = a.probeIn(ctx, in, listener.Container, url)
	}
	if err == nil {
		served, err = a.logInThrough(ctx, in, listener, url, ca)
	}
	if err != nil {
		return o, fmt.Errorf("a monitored login cannot be tried in %s: %w", in.Name, err)
	}
	o.Served = served == ""
	if why := cmp.Or(probed, served); why != "" {
		to, _, _ := route.ParseURL(url) // unlike the URL, it has no credentials
		o.failure = fmt.Sprintf("a monitored login fails in %s, to %s: %s", in.Name, to, why)
	}
	return o, nil
}

func (a *api) probeIn(ctx context.Context, in pod, container, url string) (found, failure string, _ error) {
	out, err := a.exec(ctx, in.Pod, container, kegressPath, "explain", "--running", "--probe", "--output=json",
		"--fallback-direct=false", "--resolve-from-management-cluster-dns=false", "--", url)
	var reports []explain.Report
	if json.Unmarshal([]byte(out), &reports) != nil || len(reports) != 1 {
		return "", "", cmp.Or(err, errors.New("the probe printed no report"))
	}
	found, failure = judgeProbe(reports[0])
	return found, failure, nil
}

func judgeProbe(report explain.Report) (found, failure string) {
	f := report.Failure
	switch {
	case f == nil:
		return passed, ""
	case f.Hop == faults.Kegress, f.Hop == faults.Konnectivity && f.Cause != faults.NoAgent:
		return tunnelBroken, f.Error
	}
	return failed, f.Error
}

// logInThrough probes from here, by way of the pod's sidecar.
func (a *api) logInThrough(ctx context.Context, in pod, listener inject.Listener, url, ca string) (failure string, _ error) {
	roots, err := secrets.LoadRoots(secrets.PEM{Bytes: []byte(ca)}, "the monitors' CA")
	if err != nil {
		return "", err
	}
	// It only tells the probe that there is no route to explain. All dials are the sidecar's.
	unused, err := proxy.New(proxy.Config{Konnectivity: proxy.Konnectivity{Disabled: true}})
	if err != nil {
		return "", err
	}
	defer unused.Close()
	address, err := a.forward(ctx, in.Pod, listener.Port)
	if err != nil {
		return "", err
	}
	found := probe.Run(ctx, (*dialer.Dialer)(unused), sidecarClient{address, listener.SOCKS5}, url, probe.Options{RootCAs: roots})
	if errors.Is(ctx.Err(), context.Canceled) {
		return "", ctx.Err()
	} else if found.Failure != nil {
		return found.Failure.Error(), nil
	}
	return "", nil
}

// sidecarClient speaks to a sidecar as the OAuth server does. It is a [probe.Client].
type sidecarClient struct {
	address string
	socks5  bool
}

func (c sidecarClient) Dial(ctx context.Context, to target.Target, _ route.Class, _ error) (net.Conn, error) {
	if !c.socks5 {
		return (&tunnel.HTTPProxy{URL: tunnel.ProxyURL{Address: c.address}}).DialContext(ctx, "tcp", to.String())
	}
	socks5, err := netproxy.SOCKS5("tcp", c.address, nil, nil)
	if err != nil {
		return nil, err
	}
	return socks5.(netproxy.ContextDialer).DialContext(ctx, "tcp", to.String())
}

func (c sidecarClient) RoundTrip(r *http.Request) (*http.Response, error) {
	by := &url.URL{Scheme: "http", Host: c.address}
	if c.socks5 {
		by.Scheme = "socks5"
	}
	return (&http.Transport{Proxy: http.ProxyURL(by), DisableKeepAlives: true}).RoundTrip(r)
}
