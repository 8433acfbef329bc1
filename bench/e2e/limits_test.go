//go:build e2e

package e2e

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/container"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pressure"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

func answersProbes(t *testing.T, admin string) {
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		sh(t, "curl", "-fsS", "--max-time", "5", "--noproxy", "*", admin+path)
	}
}

// onEachKernel runs test on this machine's, and on one like OpenShift's.
func onEachKernel(t *testing.T, test func(t *testing.T, rhel9 bool)) {
	sh(t, "ip", "link", "set", "lo", "up")
	useCUBIC(t)
	t.Run("here", func(t *testing.T) { test(t, false) })
	t.Run("RHEL 9", func(t *testing.T) { test(t, true) })
}

func useCUBIC(t *testing.T) {
	sh(t, strings.Fields("ip route replace local 127.0.0.1 dev lo table local congctl cubic")...)
}

// The soak has these at ten times their size.
func TestPressureKillsNoSidecar(t *testing.T) {
	onEachKernel(t, func(t *testing.T, rhel9 bool) {
		labtest.EachMode(t, func(t *testing.T, mode string) {
			s := pressure.Start(t, shipped, pressure.Options{Limit: container.SmallLimit, Mode: mode, RHEL9: rhel9})
			for _, pattern := range pressure.Patterns {
				if mode == lab.HTTPConnect && (!rhel9 || strings.HasPrefix(pattern.Name, "paused")) || pattern.Name == pressure.PausedInTunnel {
					s.Withstand(t, pattern, 1)
				}
			}
		})
	})
}

func TestProbesAnswerWithoutDescriptors(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	crowd := func(t *testing.T, address string) {
		for range 200 {
			conn := labtest.Must(net.Dial("tcp", address))(t)
			t.Cleanup(func() { _ = conn.Close() })
		}
	}
	t.Run("sidecar", func(t *testing.T) {
		sidecar := startSidecar(t, shipped, subject.At(l, tunnel), "--metrics-address={admin}")
		labtest.Check(t, sidecar.Process.LimitDescriptors(100))
		held := pressure.Open(t, sidecar, pressure.Echo, 100, 1)
		crowd(t, sidecar.Address)
		answersProbes(t, sidecar.Admin)
		if len(held) < 20 || len(held) > 50 {
			t.Errorf("it took %d streams", len(held))
		}
		pressure.EchoAndClose(t, held)
	})
	t.Run("gateway", func(t *testing.T) {
		admin := "127.0.0.1:" + labtest.Must(process.FreePort())(t)
		gateway := labtest.Must(l.StartRealGateways(shipped, lab.GatewayAddress, "--admin-address="+admin))(t)[0]
		labtest.Check(t, errors.Join(gateway.Await(process.Listening("tcp", admin)), gateway.LimitDescriptors(100)))
		crowd(t, l.TrueAddress(lab.GatewayAddress))
		answersProbes(t, admin)
	})
}
