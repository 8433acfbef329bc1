//go:build e2e

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/container"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// shipped is the binary without the race detector. E2E_KEGRESS names another, such as a release's.
var shipped = cmp.Or(os.Getenv("E2E_KEGRESS"), "../../bin/kegress")

func startSidecar(t *testing.T, program string, place subject.Place, flags string) subject.Endpoint {
	running := labtest.Must(labtest.Must(subject.Kegress(program))(t).Start(place, subject.Settings{Flags: flags}))(t)
	t.Cleanup(running.Stop)
	return running.Endpoints[client.SOCKS5]
}

// download starts n without an end, and reads none.
func download(t *testing.T, sidecar subject.Endpoint, n int) []net.Conn {
	conns := make([]net.Conn, n)
	for i := range conns {
		conns[i] = labtest.Must(client.Open(client.SOCKS5, sidecar.Address, "registry.corp.test:7"))(t)
		t.Cleanup(func() { _ = conns[i].Close() })
		_ = conns[i].SetDeadline(time.Now().Add(time.Minute))
	}
	for _, conn := range conns {
		labtest.Must(fmt.Fprintln(conn, "source -", int64(1)<<40))(t)
	}
	return conns
}

// logInFor returns the first login's error, of those that it makes for so long.
func logInFor(l *lab.Lab, sidecar subject.Endpoint, d time.Duration) (err error) {
	for start := time.Now(); err == nil && time.Since(start) < d; time.Sleep(100 * time.Millisecond) {
		err = client.Visit{Protocol: client.HTTPS, Target: "sso.corp.test:443", Roots: l.OriginCA.Pool}.Through(client.SOCKS5, sidecar.Address)
	}
	return err
}

// vanish stops a sidecar, and drops all packets of its connections, as when its node is lost.
func vanish(t *testing.T, sidecar subject.Endpoint) {
	var ports []string
	own := regexp.MustCompile(fmt.Sprintf(`(?m):(\d+) .*:\d+ .*pid=%d,`, sidecar.Process.PID()))
	for _, match := range own.FindAllStringSubmatch(sh(t, "ss", "-Htnp"), -1) {
		ports = append(ports, match[1])
	}
	sh(t, "nft", fmt.Sprintf("add table inet lost; add chain inet lost in { type filter hook input priority 0; }; "+
		"add rule inet lost in tcp dport {%s} drop; add rule inet lost in tcp sport {%[1]s} drop", strings.Join(ports, ",")))
	t.Cleanup(func() { sh(t, "nft", "delete table inet lost") })
	labtest.Check(t, sidecar.Process.Freeze())
}

// maxServerMemory is what HyperShift's server requests.
const maxServerMemory = 50 << 20

// A server's socket holds least with CUBIC, which most nodes use, and at a pod network's MTU.
func TestALostSidecarFreezesNoAgent(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up", "mtu", "1400")
	defer sh(t, "ip", "link", "set", "lo", "mtu", "65536")
	useCUBIC(t)
	loginsGoOn := func(t *testing.T, options lab.TunnelOptions, gateway string, lose func(*testing.T, subject.Endpoint)) error {
		l, tunnel := labtest.Start(t, options)
		labtest.Must(tunnel.StartGateways("", cmp.Or(gateway, lab.TLSGatewayURL)))(t)
		lost, other := startSidecar(t, shipped, subject.At(l, tunnel), "--gateway="+gateway), startSidecar(t, shipped, subject.At(l, tunnel), "")
		if gateway != "" { // a download that came too soon would go by plain Konnectivity, and so freeze the agent
			labtest.Eventually(t, client.Timeout, logged(lost.Process, "new streams use the gateway"))
		}
		t.Cleanup(func() {
			if t.Failed() {
				t.Log(lost.Process.LogEnd(), other.Process.LogEnd(), sh(t, "ss", "-Htnm", "state", "established"))
			}
		})
		var readers sync.WaitGroup
		t.Cleanup(readers.Wait)
		for _, conn := range download(t, lost, 40) {
			readers.Go(func() { _, _ = io.Copy(io.Discard, conn) })
		}
		time.Sleep(time.Second)
		lose(t, lost)
		if gateway != lab.Attached {
			return logInFor(l, other, 1500*time.Millisecond)
		}
		// Another sidecar of the same gateway, and a client of the agent, as "kubectl exec" is.
		err := errors.Join(logInFor(l, startSidecar(t, shipped, subject.At(l, tunnel), "--gateway=attached"), time.Second), logInFor(l, other, time.Second))
		if held := labtest.Must(tunnel.Servers[0].Process().Usage())(t).Private; held > maxServerMemory {
			t.Errorf("the server holds %d MiB", held>>20)
		}
		return err
	}
	labtest.EachMode(t, func(t *testing.T, mode string) {
		for _, version := range []string{labtest.EarlyOK, labtest.BuiltIn} {
			if testing.Short() && version == labtest.BuiltIn {
				continue
			}
			// The delay has a session put all that it may on its way.
			options := lab.TunnelOptions{Mode: mode, RTT: 20 * time.Millisecond, Konnectivity: lab.Binaries{Server: labtest.Konnectivity(t, version).Server}}
			t.Run(version+"/vanishes", func(t *testing.T) { labtest.Check(t, loginsGoOn(t, options, lab.TLSGatewayURL, vanish)) })
			t.Run(version+"/attached", func(t *testing.T) { labtest.Check(t, loginsGoOn(t, options, lab.Attached, vanish)) })
			t.Run(version+"/hangs", func(t *testing.T) {
				labtest.Check(t, loginsGoOn(t, options, lab.TLSGatewayURL, func(t *testing.T, s subject.Endpoint) { labtest.Check(t, s.Process.Freeze()) }))
			})
		}
	})
	t.Run("but without the gateway it does", func(t *testing.T) {
		if loginsGoOn(t, lab.TunnelOptions{Mode: lab.HTTPConnect}, "", vanish) == nil {
			t.Error("logins went on, so this test shows nothing")
		}
	})
}

func TestPausedReadersFitASmallContainer(t *testing.T) {
	const limit = container.SmallLimit
	sh(t, "ip", "link", "set", "lo", "up")
	confined := labtest.Confine(t, shipped, limit)
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	labtest.Must(l.StartGateways(lab.TLSGatewayURL))(t)
	sidecar := startSidecar(t, confined.Program, subject.At(l, tunnel), "--gateway="+lab.TLSGatewayURL)
	paused := download(t, sidecar, container.SidecarClients(limit, lab.HTTPConnect)-1) // the last place is for logins
	labtest.Check(t, logInFor(l, sidecar, 5*time.Second))
	const size = 1 << 20
	for _, conn := range paused[:15] {
		if got := lab.Checksum(io.LimitReader(conn, size)); got != lab.Checksum(lab.Pattern(size)) {
			t.Fatalf("a reader that went on got %s", got)
		}
	}
	labtest.Check(t, logInFor(l, sidecar, 3*time.Second))
	if peak := confined.TakePeak(); peak > limit {
		t.Errorf("it used %d MiB", peak>>20)
	}
}
