package integration

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// An old server keeps each dial that it has given to a gateway which does not answer.
func TestAHungGatewayLeavesFewDialsInTheServers(t *testing.T) {
	t.Parallel()
	const sidecars = 3
	options := serverOf(t, labtest.EarlyOK, lab.HTTPConnect)
	options.Servers = 3
	l, tunnel := labtest.Start(t, options)
	gateway := labtest.Must(tunnel.Attach("", "gateway"))(t)
	start := func() sidecar { return startSidecar(t, subject.At(l, tunnel), useAttached, subject.Settings{}) }
	busy, idle := start(), start()
	labtest.Eventually(t, patience, busy.dialsByGateway)
	labtest.Eventually(t, patience, idle.dialsByGateway)
	held := busy.echoing()
	labtest.Check(t, gateway.Freeze())
	late := start()
	for began := time.Now(); time.Since(began) < 65*time.Second; time.Sleep(time.Second) {
		busy.goes(lab.ViaTunnel, client.SOCKS5, client.Echo, somewhere+":7")
		late.goes(lab.ViaTunnel, client.SOCKS5, client.Echo, somewhere+":7")
	}
	left := 0
	for _, server := range tunnel.Servers {
		left += labtest.Must(server.Metric("pending_backend_dials"))(t)
	}
	t.Logf("%d dials are left by %d sidecars", left, sidecars)
	if left == 0 || left > 10*sidecars || goesOn(held) == nil {
		t.Errorf("%d dials are left, or a stream has outlived its minute", left)
	}
}

func TestARefusedGatewayIsAsPatientAsAnAgent(t *testing.T) {
	t.Parallel()
	l, tunnel := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	gateway := ownGateway(t, l, serverFlags(tunnel)+" --proxy-server-host=digest.test", "HTTPS_PROXY="+l.MgmtProxy.Address)
	gatewaysLog(t, gateway, "407")
	time.Sleep(30 * time.Second)
	if asked := len(l.Journal.Find(lab.Proxied, "digest.test")); asked < 2 || asked > 4 {
		t.Errorf("the proxy was asked %d times in 30 s", asked)
	}
}

func TestAStandbyServesOnlyWhileTheOthersCannot(t *testing.T) {
	t.Parallel()
	l, tunnel := labtest.Start(t, serverOf(t, labtest.EarlyOK, lab.HTTPConnect))
	var available atomic.Int64
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/apis/apps/v1/namespaces/kube-system/deployments/gateways" {
			fmt.Fprintf(w, `{"status": {"availableReplicas": %d}}`, available.Load())
		}
	}))
	defer api.Close()
	standby := ownGateway(t, l, serverFlags(tunnel)+" --stand-by-for=kube-system/gateways", "KUBECONFIG="+kubeconfigFor(t, api))
	gatewaysLog(t, standby, `"serving":true`)
	s := startSidecar(t, subject.At(l, tunnel), useAttached+" --rule=127.0.0.1=tunnel", subject.Settings{})
	// An agent refuses this address, and a gateway of the lab's own too.
	onlyByStandby := "127.0.0.1:" + l.TunnelPort(lab.Raw)
	s.logs("new streams use the gateway")
	held := labtest.Must(client.Open(client.SOCKS5, s.Address, onlyByStandby))(t)
	defer held.Close()
	labtest.Check(t, client.Exchange(held, "echo -\n", "echo -\n"))

	labtest.Must(tunnel.Attach("", "gateway"))(t)
	available.Store(1)
	labtest.Eventually(t, 40*time.Second+patience, func() error {
		if !strings.Contains(standby[0].Log(), `"serving":false`) {
			return errors.New(standby[0].Log())
		}
		return nil
	})
	labtest.Eventually(t, patience, s.dialsByGateway)
	labtest.Check(t, goesOn(held))
}

func kubeconfigFor(t *testing.T, api *httptest.Server) string {
	const text = "{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: %q}}]}"
	path := t.TempDir() + "/kubeconfig"
	labtest.Check(t, os.WriteFile(path, fmt.Appendf(nil, text, api.URL), 0o600))
	return path
}
