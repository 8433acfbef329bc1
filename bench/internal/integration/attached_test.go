package integration

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pki"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

const useAttached = "serve --gateway=attached"

func (s sidecar) echoing() net.Conn {
	conn := labtest.Must(client.Open(client.SOCKS5, s.Address, somewhere+":7"))(s.t)
	s.t.Cleanup(func() { _ = conn.Close() })
	labtest.Check(s.t, client.Exchange(conn, "echo -\n", "echo -\n"))
	return conn
}

func goesOn(conn net.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(patience))
	return client.Exchange(conn, "again", "again")
}

// ownGateway runs the real command, and does not wait for it to attach.
func ownGateway(t *testing.T, l *lab.Lab, flags string, env ...string) lab.Gateways {
	argv := strings.Fields(strings.ReplaceAll(labtest.Kegress(t)+" gateway --ca-cert=DIR/ca.crt --agent-cert=DIR/gateway.crt --agent-key=DIR/gateway.key "+flags, "DIR", l.Dir))
	p := labtest.Must(process.Start(argv, env, t.TempDir()+"/gateway.log", nil))(t)
	t.Cleanup(p.Kill)
	return lab.Gateways{p}
}

func serverFlags(tunnel *lab.Tunnel) string {
	return "--proxy-server-host=127.0.0.1 --proxy-server-port=" + tunnel.Servers[0].AgentPort()
}

// All wait at once: for the old server that sleeps before it stops, and for a drain that only an idle stream holds up.
func TestAttachedGatewaysThroughSlowRollouts(t *testing.T) {
	t.Parallel()
	var afterwards []func()
	for _, version := range []string{labtest.EarlyOK, labtest.BuiltIn} {
		for _, mode := range lab.Modes {
			options := serverOf(t, version, mode)
			options.Servers, options.ServerCount, options.NoAgent = 2, 1, true
			l, tunnel := labtest.Start(t, options)
			old, next := tunnel.Servers[0], tunnel.Servers[1]
			next.Kill()
			labtest.Must(tunnel.Attach("", "gateway"))(t)
			conn := startSidecar(t, subject.At(l, tunnel), useAttached, subject.Settings{}).echoing()
			labtest.Check(t, next.Start())
			old.Unlist()
			afterwards = append(afterwards, func() {
				if old.Kill(); goesOn(conn) != nil {
					t.Errorf("%s, %s: the stream was cut", version, mode)
				}
			})
		}
	}
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	draining := labtest.Must(tunnel.Attach("", "gateway", "--drain-timeout=590s"))(t)
	idle := startSidecar(t, subject.At(l, tunnel), useAttached, subject.Settings{}).echoing()
	start := time.Now()
	if draining.Signal(syscall.SIGTERM); draining.Exited(30*time.Second) || !draining.Exited(30*time.Second) {
		t.Errorf("the drain ended early, or not within a minute:\n%s", draining.Log())
	}
	_ = idle.SetDeadline(time.Now().Add(patience))
	if _, err := io.ReadAll(idle); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the idle stream ended with %v", err)
	}
	time.Sleep(70*time.Second - time.Since(start))
	for _, check := range afterwards {
		check()
	}
}

func TestAnAttachedGatewaysFilesReload(t *testing.T) {
	t.Parallel()
	l, tunnel := labtest.Start(t, serverOf(t, labtest.EarlyOK, lab.HTTPConnect))
	labtest.Check(t, pki.New("another CA", false).IssueToClient("konnectivity-agent").Write(l.Path("gateway")))
	admin := "127.0.0.1:" + labtest.Must(process.FreePort())(t)
	gateway := ownGateway(t, l, serverFlags(tunnel)+" --admin-address="+admin)
	ready := []string{labtest.Kegress(t), "ready", "--admin-address=" + admin}
	gatewaysLog(t, gateway, "the server refuses the certificate in --agent-cert")
	run(t, 1, ready, nil)
	labtest.Check(t, l.TunnelCA.IssueToClient("konnectivity-agent").Write(l.Path("gateway")))
	gatewaysLog(t, gateway, "attached to a server")
	run(t, 0, ready, nil)
	if out := run(t, 0, []string{"ss", "-Hltunp"}, os.Environ()); strings.Count(out, fmt.Sprintf("pid=%d,", gateway[0].PID())) != 1 {
		t.Errorf("it listens at more than its admin address:\n%s", out)
	}
}

func TestAnAttachedGatewayChecksItsServer(t *testing.T) {
	t.Parallel()
	l, tunnel := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	labtest.Check(t, os.WriteFile(l.Path("other.crt"), pki.New("another CA", false).PEM, 0o600))
	old := httptest.NewUnstartedServer(nil)
	old.TLS = l.TunnelTLS()
	old.TLS.MaxVersion = tls.VersionTLS12
	old.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, 0)
	old.StartTLS()
	defer old.Close()
	_, oldPort, _ := net.SplitHostPort(old.Listener.Addr().String())
	for flags, want := range map[string]string{
		"--ca-cert=DIR/other.crt": "unknown authority",
		"--tls-min-version=VersionTLS13 --proxy-server-port=" + oldPort: "protocol version",
	} {
		gatewaysLog(t, ownGateway(t, l, serverFlags(tunnel)+" "+flags), want)
	}
}

func TestAnAttachedGatewayFollowsTheAgents(t *testing.T) {
	t.Parallel()
	l, tunnel := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	var container atomic.Pointer[string]
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c := container.Load(); c == nil || r.URL.Path != "/apis/apps/v1/namespaces/kube-system/daemonsets/agents" {
			w.WriteHeader(http.StatusForbidden)
		} else {
			fmt.Fprintf(w, `{"spec": {"template": {"spec": {"containers": [{"args": ["other"]}, %s]}}}}`, *c)
		}
	}))
	defer api.Close()
	agents := func(host string) {
		container.Store(new(fmt.Sprintf(`{"command": ["/usr/bin/proxy-agent"], "args": ["--logtostderr=true", "--proxy-server-host", %q, "--proxy-server-port", %q, "--v", "3"],
			"env": [{"name": "HTTPS_PROXY", "value": "http://bob:secret@%s"}, {"name": "NO_PROXY", "value": "127.0.0.1"}]}`, host, tunnel.Servers[0].AgentPort(), l.MgmtProxy.Address)))
	}
	gateway := ownGateway(t, l, "--agent-daemonset=kube-system/agents", "KUBECONFIG="+kubeconfigFor(t, api))
	gatewaysLog(t, gateway, "the DaemonSet kube-system/agents: the API server answered 403")

	agents("konnectivity.missing.test")
	if _, asked := l.Journal.Await(lab.Proxied, "konnectivity.missing.test:", patience); !asked {
		t.Error("it did not use the agents' proxy")
	}
	agents("127.0.0.1")
	labtest.Eventually(t, 30*time.Second+patience, func() error {
		if !strings.Contains(gateway[0].Log(), "attached to a server") {
			return errors.New(gateway[0].Log())
		}
		return nil
	})
	if log := gateway[0].Log(); strings.Contains(log, "secret") {
		t.Error(log)
	}
}

func TestTheLibraryUsesAttachedGateways(t *testing.T) {
	t.Parallel()
	options := serverOf(t, labtest.EarlyOK, lab.GRPC)
	options.NoAgent = true
	l, server := labtest.Start(t, options)
	labtest.Must(server.Attach("", "gateway"))(t)
	config := libraryConfig(l, server)
	config.Konnectivity.Gateway = "attached"
	conn := labtest.Must(newDialer(t, config).DialContext(t.Context(), "tcp", somewhere+":7"))(t)
	defer conn.Close()
	labtest.Check(t, client.Exchange(conn, "way\n", "tunnel\n"))
	labtest.Check(t, errors.Join(server.Servers[0].Replace(), goesOn(conn)))
}
