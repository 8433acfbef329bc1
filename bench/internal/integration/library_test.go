package integration

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	xproxy "golang.org/x/net/proxy"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/proxy"
	"github.com/kegress/kegress/resolver"
	"github.com/kegress/kegress/tunnel"
)

var (
	_ xproxy.Dialer        = (*proxy.Dialer)(nil)
	_ xproxy.ContextDialer = (*proxy.Dialer)(nil)
	_ http.RoundTripper    = (*proxy.Dialer)(nil)
)

func libraryConfig(l *lab.Lab, server *lab.Tunnel) proxy.Config {
	customer := lab.ProxyHost + ":" + lab.ProxyPort
	return proxy.Config{
		Konnectivity: proxy.Konnectivity{
			Mode: tunnel.Mode(server.Mode), Address: server.Address,
			CA: proxy.PEM{Bytes: l.TunnelCA.PEM}, Cert: proxy.PEM{Bytes: l.Client.Cert}, Key: proxy.PEM{Bytes: l.Client.Key},
		},
		CustomerProxy: proxy.Upstream{HTTP: customer, HTTPS: customer, NoProxy: ".corp.test,.svc,missing.test"},
		DNS: proxy.DNS{Services: func(_ context.Context, namespace, name string) (resolver.Service, error) {
			ip, ok := map[string]string{"kube-system/kube-dns": lab.DNSAddress, "olm/catalog": somewhere}[namespace+"/"+name]
			if !ok {
				return resolver.Service{}, resolver.ErrNoService
			}
			return resolver.Service{ClusterIPs: []netip.Addr{netip.MustParseAddr(ip)}}, nil
		}},
		OriginTLS: &tls.Config{RootCAs: l.OriginCA.Pool},
	}
}

func newDialer(t *testing.T, config proxy.Config) *proxy.Dialer {
	d := labtest.Must(proxy.New(config))(t)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func get(transport http.RoundTripper, url string) (string, error) {
	resp, err := (&http.Client{Transport: transport, Timeout: client.Timeout}).Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return strings.TrimSpace(strings.TrimPrefix(string(body), "reached by")), err
}

func TestLibraryTakesTheSidecarsWays(t *testing.T) {
	catalog, rpc := labtest.Must(net.Listen("tcp", "127.0.0.1:0"))(t), grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(rpc, health.NewServer())
	go func() { _ = rpc.Serve(catalog) }()
	defer rpc.Stop()

	labtest.EachMode(t, func(t *testing.T, mode string) {
		l, server := labtest.Start(t, lab.TunnelOptions{Mode: mode, Ports: map[string]string{"50051": catalog.Addr().String()}})
		t.Setenv("HTTPS_PROXY", "http://"+l.MgmtProxy.Address) // which the library must not read
		d := newDialer(t, libraryConfig(l, server))
		viaDial := &http.Transport{DialContext: d.DialContext, TLSClientConfig: &tls.Config{RootCAs: l.OriginCA.Pool}}
		defer viaDial.CloseIdleConnections()
		for url, want := range map[string]lab.Way{
			"https://idp.corp.test/.well-known/openid-configuration": lab.ViaTunnel, "https://idp.public.test": lab.ViaTunnelProxy,
			"http://idp.corp.test": lab.ViaTunnel, "http://idp.public.test": lab.ViaTunnelProxy,
		} {
			for _, transport := range []http.RoundTripper{d, viaDial} {
				if got, err := get(transport, url); got != string(want) || err != nil {
					t.Errorf("%s by %T: %q, %v; want %s", url, transport, got, err, want)
				}
			}
		}

		conn := labtest.Must(d.DialURL(t.Context(), "ldaps://dc.shared.test:1636"))(t)
		labtest.Check(t, client.Visit{Protocol: client.LDAPS, Target: "dc.shared.test:1636", Token: "alice", Roots: l.OriginCA.Pool}.On(conn))
		if bind, _ := l.Journal.Await(lab.Arrival, "alice", time.Second); bind.Way != lab.ViaTunnel {
			t.Errorf("the bind came by %q", bind.Way)
		}

		cc := labtest.Must(grpc.NewClient("passthrough:///catalog.olm.svc:50051", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return d.DialContext(ctx, "tcp", address) })))(t)
		defer cc.Close()
		labtest.Must(grpc_health_v1.NewHealthClient(cc).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{}))(t)
		if _, ok := l.Journal.Await(lab.AgentDial, somewhere+":50051", time.Second); !ok {
			t.Error("the agent did not dial the Service's cluster IP")
		}
	})
}

func TestLibraryErrorsAreTyped(t *testing.T) {
	labtest.EachMode(t, func(t *testing.T, mode string) {
		l, server := labtest.Start(t, lab.TunnelOptions{Mode: mode})
		d := newDialer(t, libraryConfig(l, server))
		fails := func(url string, hop proxy.Hop, cause proxy.Cause) {
			t.Helper()
			_, dialErr := d.DialURL(t.Context(), url)
			_, getErr := get(d, url)
			for _, err := range []error{dialErr, getErr} {
				if e, ok := errors.AsType[*proxy.Error](err); !ok || e.Hop != hop || !errors.Is(err, cause) || errors.Is(err, proxy.Loop) {
					t.Errorf("%s: got %v; want %s at %s", url, err, cause, hop)
				}
			}
		}
		fails("https://a.missing.test", proxy.HopDNS, proxy.NoSuchHost)
		fails("https://"+lab.RefusingAddress, proxy.HopTarget, proxy.Refused)
		fails("https://forbidden.public.test", proxy.HopCustomerProxy, proxy.ProxyForbidden)
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := d.DialContext(gone, "tcp", "a.public.test:80"); !errors.Is(err, context.Canceled) {
			t.Errorf("with a cancelled context: %v", err)
		}
		labtest.Check(t, server.StopAgent())
		fails("https://a.public.test", proxy.HopKonnectivity, proxy.NoAgent)
		labtest.Check(t, d.Close())
		fails("https://a.corp.test", proxy.HopKegress, proxy.Canceled)
	})
}

// HyperShift makes a dialer for each check, with one registry, and never closes it.
func TestDroppedDialerLeavesNothing(t *testing.T) {
	labtest.EachMode(t, func(t *testing.T, mode string) {
		t.Parallel()
		l, server := labtest.Start(t, lab.TunnelOptions{Mode: mode})
		link := labtest.Must(l.StartLink(0, server.Address))(t)
		config, registry := libraryConfig(l, server), prometheus.NewRegistry()
		logFile := labtest.Must(os.Create(l.Path("log")))(t)
		defer logFile.Close()
		config.Konnectivity.Address, config.Konnectivity.IdleTimeout = link.Address, time.Second
		config.Registerer, config.Logger = registry, slog.New(slog.NewTextHandler(logFile, nil))

		labtest.Must(proxy.New(config))(t)
		if _, total := link.Count(); total != 0 {
			t.Error("New connected to the server")
		}
		for range 3 {
			labtest.Must(get(labtest.Must(proxy.New(config))(t), "https://idp.corp.test"))(t)
		}
		labtest.Eventually(t, 15*time.Second, func() error {
			if open, _ := link.Count(); open > 0 {
				return errors.New("connections are still open")
			}
			return nil
		})
		log := string(labtest.Must(os.ReadFile(logFile.Name()))(t))
		if strings.Count(log, "front=library target=idp.corp.test:443 class=https route=tunnel") != 3 {
			t.Errorf("the log is:\n%s", log)
		}
		for _, family := range labtest.Must(registry.Gather())(t) {
			if family.GetName() == "kegress_connections_total" && family.GetMetric()[0].GetCounter().GetValue() == 3 {
				return
			}
		}
		t.Error("the shared registry did not count three connections")
	})
	t.Cleanup(func() { labtest.Check(t, labtest.AwaitGoroutines(goleak.IgnoreAnyFunction("testing.tRunner"))) })
}

func TestLibraryReadsFilesLateAndAgain(t *testing.T) {
	l, server := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	config := libraryConfig(l, server)
	config.Konnectivity.Cert, config.Konnectivity.Key = proxy.PEM{File: l.Path("late.crt")}, proxy.PEM{File: l.Path("late.key")}
	d := newDialer(t, config)
	dial := func() error {
		conn, err := d.Dial("tcp", somewhere+":7")
		if err != nil {
			return err
		}
		return conn.Close()
	}
	if err := dial(); !errors.Is(err, proxy.BadConfig) || !errors.Is(err, os.ErrNotExist) {
		t.Errorf("without the files: %v", err)
	}
	labtest.Check(t, l.OriginCA.Issue("stranger").Write(l.Path("late")))
	if err := dial(); !errors.Is(err, proxy.TLSFailure) {
		t.Errorf("with a stranger's certificate: %v", err)
	}
	labtest.Check(t, l.Client.Write(l.Path("late")))
	labtest.Eventually(t, 3*time.Second, dial)
}
