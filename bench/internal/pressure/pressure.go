// Package pressure is load that would get a sidecar in a small container killed. The soak and the e2e tests share it.
package pressure

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/container"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// BurstTimeout is a client's patience in a burst of logins, on a slow link or processor. It is as long as a full sidecar lets one wait.
const BurstTimeout = 30 * time.Second

// Options describes a sidecar and its tunnel.
type Options struct {
	// Limit is the container's, in bytes.
	Limit int64
	Mode  string
	// Gateway may be empty.
	Gateway string
	RHEL9   bool
	// RTT is how far away the workers are.
	RTT time.Duration
}

// Sidecar runs in a container.
type Sidecar struct {
	subject.Endpoint
	Lab *lab.Lab
	// Room is how many clients its limit admits.
	Room      int
	limit     int64
	container labtest.Container
}

// Start skips the test where the machine allows no memory limit.
func Start(t *testing.T, program string, o Options) Sidecar {
	confined := labtest.Confine(t, program, o.Limit)
	l := labtest.Must(lab.Start(lab.Options{Quiet: true}))(t)
	t.Cleanup(l.Close)
	// Streams cost most with the server that OpenShift ships.
	server := lab.Binaries{Server: labtest.Konnectivity(t, labtest.EarlyOK).Server}
	tunnel := labtest.Must(l.StartTunnel(lab.TunnelOptions{Mode: o.Mode, Konnectivity: server, RTT: o.RTT}))(t)
	if o.Gateway != "" {
		labtest.Must(l.StartGateways(o.Gateway))(t)
	}
	settings := subject.Settings{CloudDirect: true, Flags: "--log-level=warn --metrics-address={admin} --gateway=" + o.Gateway}
	s := Sidecar{Lab: l, Room: container.SidecarClients(o.Limit, o.Mode), limit: o.Limit, container: confined}
	start := func() {
		running := labtest.Must(labtest.Must(subject.Kegress(confined.Program))(t).Start(subject.At(l, tunnel), settings))(t)
		t.Cleanup(running.Stop)
		s.Endpoint = running.Endpoints[client.Connect]
	}
	if o.RHEL9 {
		labtest.AsOnRHEL9(t, start)
	} else {
		start()
	}
	return s
}

// LogIn makes one login by TLS.
func (s Sidecar) LogIn() error { return s.LogInWithin(client.Timeout) }

// LogInWithin is LogIn for a client with another timeout.
func (s Sidecar) LogInWithin(timeout time.Duration) error {
	login := client.Visit{Protocol: client.HTTPS, Target: "sso.corp.test:443", Roots: s.Lab.OriginCA.Pool, Timeout: timeout}
	return login.Through(client.SOCKS5, s.Address)
}

// KeptToLimit requires that it has since the last call, sockets included. It returns the peak.
func (s Sidecar) KeptToLimit(t *testing.T) int64 {
	t.Helper()
	peak := s.container.TakePeak()
	if peak > s.limit {
		t.Errorf("it used %d MiB of %d", peak>>20, s.limit>>20)
	}
	return peak
}

// Withstand applies a pattern at so many times its size. A quiet stream must live through it, probes
// must be answered during it, and logins work after it. It returns the sidecar's CPU time for all that.
func (s Sidecar) Withstand(t *testing.T, p Pattern, times int) time.Duration {
	t.Helper()
	before := labtest.Must(s.Process.Usage())(t)
	quiet := Open(t, s.Endpoint, Echo, 1, 1)
	if len(quiet) == 0 {
		t.Errorf("%s: there was no room before it", p.Name)
	}
	conns := p.apply(t, s, times)
	time.Sleep(time.Second) // for buffers to fill
	s.answersProbes(t)
	var leaving sync.WaitGroup
	for _, conn := range conns {
		leaving.Go(func() {
			defer conn.Close()
			_ = conn.SetLinger(0)
			if p.resume == nil {
				return
			}
			if err := p.resume(conn); err != nil {
				t.Errorf("%s: %v", p.Name, err)
			}
		})
	}
	leaving.Wait()
	labtest.Eventually(t, time.Minute, func() error {
		if s.Process.Exited(0) {
			t.Fatalf("%s, %d times: the sidecar was killed; its log ends:\n%s", p.Name, times, s.Process.LogEnd())
		}
		return s.LogIn()
	})
	EchoAndClose(t, quiet)
	cpu := labtest.Must(s.Process.Usage())(t).CPU - before.CPU
	peak := s.KeptToLimit(t)
	t.Logf("%s, %d times: %d taken, %d MiB, %s of CPU", p.Name, times, len(conns), peak>>20, cpu)
	return cpu
}

func (s Sidecar) answersProbes(t *testing.T) {
	t.Helper()
	probes := http.Client{Timeout: client.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	for _, path := range []string{"/healthz", "/metrics"} {
		resp := labtest.Must(probes.Get("http://" + s.Admin + path))(t)
		_ = resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			t.Errorf("%s gave %s", path, resp.Status)
		}
	}
}
