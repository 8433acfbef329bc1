//go:build e2e

package e2e

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// These are the test's own, in its own network namespace.
const neighbourIP, trustedIP = "10.70.0.5", "10.70.0.6"

func addNeighbours(t *testing.T) {
	sh(t, "sh", "-ec", "ip link set lo up; ip addr replace "+neighbourIP+" dev lo; ip addr replace "+trustedIP+" dev lo")
}

// dropIn starts the OAuth pod's two sidecars with HyperShift's own arguments.
func dropIn(t *testing.T, place subject.Place, flags string) *subject.Running {
	settings := subject.Settings{CloudDirect: true, Fallback: true, Proxy: subject.ProxyUnset, Flags: "--local-dns-server={local_dns} " + flags}
	running := labtest.Must(subject.HyperShift(shipped).Start(place, settings))(t)
	t.Cleanup(running.Stop)
	return running
}

func TestATenantReachesNoNeighbour(t *testing.T) {
	addNeighbours(t)
	neighbour, reached := labtest.Must(net.Listen("tcp", neighbourIP+":389"))(t), new(atomic.Int64)
	defer neighbour.Close()
	go func() {
		for conn, err := neighbour.Accept(); err == nil; conn, err = neighbour.Accept() {
			reached.Add(1)
			_ = conn.Close()
		}
	}()
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	const balancer = "internal-a.eu-west-1.elb.amazonaws.com"
	for _, name := range []string{balancer, "dc.mgmt.test"} {
		l.LocalDNS.Set(name, lab.Record{Addrs: []string{neighbourIP}, TTL: 30})
	}
	sidecars := dropIn(t, subject.At(l, tunnel), "").Endpoints
	err := client.Visit{Protocol: client.LDAP, Target: balancer + ":389", Token: "balancer"}.Through(client.Connect, sidecars[client.Connect].Address)
	if arrival, _ := l.Journal.Await(lab.Arrival, "balancer", time.Second); err != nil || arrival.Way != lab.ViaTunnel {
		t.Errorf("a load balancer's name came by %q, with %v", arrival.Way, err)
	}

	labtest.Check(t, tunnel.StopAgent())
	bind := func(s subject.Endpoint) {
		for _, host := range []string{neighbourIP, "dc.mgmt.test"} {
			_ = client.Visit{Protocol: client.LDAP, Target: host + ":389"}.Through(client.SOCKS5, s.Address)
		}
	}
	socks := sidecars[client.SOCKS5]
	if bind(socks); reached.Load() > 0 {
		t.Fatalf("the neighbour was reached %d times", reached.Load())
	}
	labtest.Eventually(t, client.Timeout, func() error {
		if log := socks.Process.Log(); strings.Count(log, "only if --direct-allow lists it") != 2 {
			return errors.New(log)
		}
		return nil
	})
	if bind(dropIn(t, subject.At(l, tunnel), "--direct-allow="+neighbourIP).Endpoints[client.SOCKS5]); reached.Load() != 2 {
		t.Errorf("with --direct-allow, it was reached %d times", reached.Load())
	}
}

func TestAListenerBeyondLoopbackServesOnlyItsClients(t *testing.T) {
	addNeighbours(t)
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	if running, err := labtest.Must(subject.Kegress(shipped))(t).Start(subject.At(l, tunnel), subject.Settings{Flags: "--bind-address=0.0.0.0"}); err == nil {
		running.Stop()
		t.Fatal("it serves anyone")
	}
	s := startSidecar(t, shipped, subject.At(l, tunnel), "--bind-address=0.0.0.0 --admin-address=:8199 --allow-clients="+trustedIP)
	_, port, _ := net.SplitHostPort(s.Address)
	for ip, trusted := range map[string]bool{neighbourIP: false, trustedIP: true} {
		labtest.Check(t, labtest.Must(client.Dial(ip+":"+port))(t).Close()) // the kubelet's probe
		if err := (client.Visit{Protocol: client.Echo, Target: "a.corp.test:7"}).Through(client.SOCKS5, ip+":"+port); (err == nil) != trusted {
			t.Errorf("a client at %s got %v", ip, err)
		}
		for path, open := range map[string]bool{"/metrics": true, "/config": trusted, "/connections": trusted} {
			resp := labtest.Must((&http.Client{Timeout: client.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + ip + ":8199" + path))(t)
			_, _ = io.Copy(io.Discard, resp.Body)
			if _ = resp.Body.Close(); (resp.StatusCode == http.StatusOK) != open {
				t.Errorf("%s for %s: %s", path, ip, resp.Status)
			}
		}
	}
}

// An old server keeps a descriptor for each dial that it gave to a frozen agent.
func TestLookingForALostAgentCostsTheServerLittle(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	t.Parallel()
	const logins = 80
	var wg sync.WaitGroup
	defer wg.Wait()
	for frozen, most := range map[int]int{1: logins, 3: 2 * logins} {
		l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect, Agents: 3, Konnectivity: lab.Binaries{Server: labtest.Konnectivity(t, labtest.EarlyOK).Server}})
		s, server := startSidecar(t, shipped, subject.At(l, tunnel), "--konnectivity-spares=0"), tunnel.Servers[0].Process()
		labtest.Check(t, logInFor(l, s, time.Second))
		before := labtest.Must(server.Usage())(t).Descriptors
		for _, agent := range tunnel.Agents[:frozen] {
			labtest.Check(t, agent.Freeze())
		}
		wg.Go(func() {
			labtest.All(t, "logins", logins, time.Second/2, func(int) error {
				if err := logInFor(l, s, time.Millisecond); frozen == 1 {
					return err
				}
				return nil
			})
			s.Process.Kill()
			time.Sleep(time.Second)
			now, err := server.Usage()
			left := now.Descriptors - before
			if t.Logf("%d frozen: %d dials are left", frozen, left); err != nil || left > most || left <= 0 {
				t.Errorf("want 1 to %d; %v", most, err)
			}
		})
	}
}

// And all the streams that it has taken may then speak.
func TestAGatewayAtItsMemoryLimitTakesNoSession(t *testing.T) {
	sh(t, "ip", "link", "set", "lo", "up")
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	defer labtest.Must(l.StartRealGateways(labtest.Confine(t, shipped, 32<<20).Program, lab.GatewayAddress))(t).Kill()
	first := startSidecar(t, shipped, subject.At(l, tunnel), "--gateway="+lab.GatewayAddress)
	var held []*net.TCPConn
	for len(held) < 5000 {
		conn, err := client.Open(client.SOCKS5, first.Address, "127.0.0.1:"+l.TunnelPort(lab.Raw))
		if err != nil {
			break
		}
		defer conn.Close()
		held = append(held, conn)
	}
	second := startSidecar(t, shipped, subject.At(l, tunnel), "--gateway="+lab.GatewayAddress)
	labtest.Check(t, logInFor(l, second, time.Millisecond))
	if log := second.Process.Log(); !strings.Contains(log, "or its memory limit") {
		t.Errorf("beside %d streams, a second sidecar logged:\n%s", len(held), log)
	}
	labtest.All(t, "streams", len(held), time.Millisecond, func(i int) error {
		_ = held[i].SetDeadline(time.Now().Add(client.Timeout))
		return client.Exchange(held[i], "way\n", "tunnel\n")
	})
}
