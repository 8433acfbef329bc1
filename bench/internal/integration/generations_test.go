package integration

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
	"github.com/kegress/kegress/proxy"
)

// oauthSidecar is the OAuth pod's, for LDAP.
const oauthSidecar = "konnectivity-socks5-proxy run --resolve-from-guest-cluster-dns=true --resolve-from-management-cluster-dns=true"

var generations = []string{labtest.EarlyOK, labtest.OddStatusLine, labtest.BuiltIn}

// atOnce runs a subtest for each name. They mostly wait, so -parallel need not bound them.
func atOnce(t *testing.T, names []string, test func(t *testing.T, name string)) {
	var wg sync.WaitGroup
	for _, name := range names {
		wg.Go(func() { t.Run(name, func(t *testing.T) { test(t, name) }) })
	}
	wg.Wait()
}

// readFailure sends text, if any, and returns the error in place of a reply.
func readFailure(t *testing.T, conn net.Conn, text string) error {
	t.Helper()
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	if text != "" {
		if _, err := io.WriteString(conn, text); err != nil {
			return err
		}
	}
	got, err := io.ReadAll(conn)
	if len(got) > 0 {
		t.Errorf("the client was sent %q", got)
	}
	return err
}

// fails requires a refusal or a reset, and no payload.
func (s sidecar) fails(front client.Front, target, text string) {
	s.t.Helper()
	conn, err := client.Open(front, s.Address, target)
	if err == nil {
		err = readFailure(s.t, conn, text)
	}
	if _, refused := errors.AsType[*client.Refusal](err); !refused && !errors.Is(err, syscall.ECONNRESET) {
		s.t.Errorf("%s by %s: got %v, want a refusal or a reset", target, front, err)
	}
}

func TestFailedDialIsNamedEverywhere(t *testing.T) {
	t.Parallel()
	atOnce(t, generations, func(t *testing.T, version string) {
		labtest.EachMode(t, func(t *testing.T, mode string) {
			l, server := labtest.Start(t, serverOf(t, version, mode))
			s, d := startSidecar(t, subject.At(l, server), "serve", subject.Settings{}), newDialer(t, libraryConfig(l, server))
			named := func(host string, hop proxy.Hop, cause proxy.Cause, tunnelUp float64) {
				t.Helper()
				phrase := fmt.Sprintf("%s: %s", hop, cause.Error())
				// Each has its own port, since a dial to an address that has just failed is held.
				s.fails(client.SOCKS5, host+":7", "echo\n")
				s.fails(client.SOCKS5, host+":22", "")
				s.fails(client.Connect, host+":443", "hello")
				if _, err := s.visit(client.Forward, client.HTTP, host+":80"); err == nil || !strings.Contains(err.Error(), phrase) {
					t.Errorf("a plain request got %v, want %s", err, phrase)
				}
				for _, port := range []string{"7", "22", "443", "80"} {
					s.logs(`"target":"`+host+":"+port+`"`, fmt.Sprintf(`"result":%q,"hop":%q`, string(cause), hop))
				}
				s.metricIs(fmt.Sprintf(`kegress_connections_total{class="other",result=%q,route="tunnel"}`, string(cause)), 2)
				s.metricIs("kegress_tunnel_up", tunnelUp)
				for _, scheme := range []string{"ldap", "https", "http"} {
					s.probe(1, scheme+"://"+host, "agent FAILED", "failure "+phrase)
				}
				conn, dialErr := d.DialContext(t.Context(), "tcp", host+":7")
				if dialErr == nil {
					dialErr = readFailure(t, conn, "echo\n")
				}
				_, getErr := get(d, "https://"+host+":636")
				for _, err := range []error{dialErr, getErr} {
					if e, ok := errors.AsType[*proxy.Error](err); !ok || e.Hop != hop || e.Cause != cause {
						t.Errorf("the library got %v, want %s", err, phrase)
					}
				}
			}
			named(lab.RefusingAddress, proxy.HopTarget, proxy.Refused, 1)
			labtest.Check(t, server.StopAgent())
			named(somewhere, proxy.HopKonnectivity, proxy.NoAgent, 0)
			if log := s.Process.Log(); strings.Contains(log, `"result":"ok"`) {
				t.Errorf("a failure was logged as ok:\n%s", log)
			}
			labtest.Check(t, server.StartAgent())
			s.goes(lab.ViaTunnel, client.SOCKS5, client.Echo, somewhere+":7")
			s.metricIs("kegress_tunnel_up", 1)
		})
	})
}

func TestDeadAddressIsPassedOver(t *testing.T) {
	t.Parallel()
	atOnce(t, generations, func(t *testing.T, version string) {
		l, server := labtest.Start(t, serverOf(t, version, lab.HTTPConnect))
		s := startSidecar(t, subject.At(l, server), "serve", subject.Settings{})
		l.DNS.Set("refusing.corp.test", lab.Record{Addrs: []string{lab.RefusingAddress, somewhere}, TTL: 30})
		l.DNS.Set("silent.corp.test", lab.Record{Addrs: []string{lab.SilentAddress, somewhere}, TTL: 30})
		s.goes(lab.ViaTunnel, client.Connect, client.HTTPS, "refusing.corp.test:443")
		s.logs(`"target":"refusing.corp.test:443"`, `"address":"`+somewhere+`:443"`, `"result":"ok"`)
		s.goes(lab.ViaTunnel, client.Forward, client.HTTP, "refusing.corp.test:80")
		s.goes(lab.ViaTunnel, client.SOCKS5, client.LDAP, "silent.corp.test:389")

		conn := labtest.Must(client.Open(client.SOCKS5, s.Address, "refusing.corp.test:22"))(t)
		defer conn.Close()
		labtest.Check(t, client.Exchange(conn, "", lab.Greeting))

		const size = 100_000
		upload := labtest.Must(newDialer(t, libraryConfig(l, server)).DialContext(t.Context(), "tcp", "refusing.corp.test:7"))(t)
		defer upload.Close()
		_ = upload.SetDeadline(time.Now().Add(patience))
		labtest.Must(io.Copy(upload, io.MultiReader(strings.NewReader(fmt.Sprintln("sink -", size)), lab.Pattern(size))))(t)
		labtest.Check(t, client.Exchange(upload, "", lab.Checksum(lab.Pattern(size))))
	})
}

func TestReplicasOfMixedAges(t *testing.T) {
	t.Parallel()
	l := labtest.Must(lab.Start(lab.Options{}))(t)
	t.Cleanup(l.Close)
	var withAgent, without []string
	for _, version := range generations {
		options := serverOf(t, version, lab.HTTPConnect)
		withAgent = append(withAgent, labtest.Must(l.StartTunnel(options))(t).Address)
		options.NoAgent = true
		without = append(without, labtest.Must(l.StartTunnel(options))(t).Address)
	}
	for name, replicas := range map[string][]string{
		"all have agents":         withAgent,
		"only the oldest has one": {withAgent[0], without[1], without[2]},
		"the oldest has none":     {withAgent[2], without[0], withAgent[1]},
		"two of the oldest":       {without[0], withAgent[0]},
	} {
		t.Run(name, func(t *testing.T) {
			link := labtest.Must(l.StartLink(0, replicas...))(t)
			s := startSidecar(t, subject.Place{Lab: l, Mode: lab.HTTPConnect, Address: link.Address}, oauthSidecar, subject.Settings{})
			for i := range 12 {
				// It could be reached directly too, and must not be.
				s.goes(lab.ViaTunnel, client.SOCKS5, client.LDAPS, fmt.Sprintf("dc%d.shared.test:%s", i, l.DirectPort(lab.LDAPS)))
				s.fails(client.SOCKS5, fmt.Sprintf("%s:%d", lab.RefusingAddress, 1000+i), "hello")
			}
			s.metricIs(`kegress_connections_total{class="other",result="refused",route="tunnel"}`, 12)
		})
	}
}

// countingTarget counts its connections, and hands each to serve with its first line.
func countingTarget(t *testing.T, serve func(conn net.Conn, line string)) (port string, accepted *atomic.Int64) {
	listener, accepted := labtest.Must(net.Listen("tcp", "127.0.0.1:0"))(t), new(atomic.Int64)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			accepted.Add(1)
			go func() {
				defer conn.Close()
				_ = conn.SetDeadline(time.Now().Add(time.Minute))
				line, _ := bufio.NewReader(conn).ReadString('\n')
				serve(conn, line)
			}()
		}
	}()
	_, port, _ = net.SplitHostPort(listener.Addr().String())
	return port, accepted
}

// The target is at two addresses and in both networks, so any retry would reach it again.
func TestUnansweredRequestArrivesOnce(t *testing.T) {
	t.Parallel()
	atOnce(t, generations, func(t *testing.T, version string) {
		held := make(chan struct{}, 10)
		port, accepted := countingTarget(t, func(conn net.Conn, line string) {
			if line == "hold\n" {
				held <- struct{}{}
				_, _ = io.Copy(io.Discard, conn)
			}
		})
		options := serverOf(t, version, lab.HTTPConnect)
		options.Ports = map[string]string{port: "127.0.0.1:" + port}
		l, server := labtest.Start(t, options)
		l.DNS.Set("pay.shared.test", lab.Record{Addrs: []string{somewhere, "127.77.1.2"}, TTL: 300})
		// A late 200 lets the dials to both addresses race, which is no retry.
		if !server.EarlyOK {
			l.DNS.Set("pay.shared.test", lab.Record{Addrs: []string{somewhere}, TTL: 300})
		}
		s := startSidecar(t, subject.At(l, server), oauthSidecar, subject.Settings{})
		open := func() net.Conn {
			return labtest.Must(client.Open(client.SOCKS5, s.Address, "pay.shared.test:"+port))(t)
		}
		const requests = 20
		for range requests {
			if err := readFailure(t, open(), "pay\n"); err != nil {
				t.Errorf("the target's close came as %v", err)
			}
		}
		conn := open()
		labtest.Must(io.WriteString(conn, "hold\n"))(t)
		select {
		case <-held:
		case <-time.After(patience):
			t.Fatal("the request did not arrive")
		}
		labtest.Check(t, server.StopAgent())
		_ = readFailure(t, conn, "") // an agent's death may look like the target's close
		if accepted.Load() != requests+1 {
			t.Errorf("%d requests made %d connections", requests+1, accepted.Load())
		}
	})
}

func TestFrozenAgentIsNamed(t *testing.T) {
	t.Parallel()
	atOnce(t, generations, func(t *testing.T, version string) {
		l, server := labtest.Start(t, serverOf(t, version, lab.HTTPConnect))
		s := startSidecar(t, subject.At(l, server), "serve", subject.Settings{})
		s.goes(lab.ViaTunnel, client.SOCKS5, client.Echo, somewhere+":7")
		server.Agent().Signal(syscall.SIGSTOP)
		var wg sync.WaitGroup
		wg.Go(func() { s.fails(client.SOCKS5, somewhere+":7", "echo\n") })
		s.probe(1, "ldap://"+somewhere, "failure agent: timeout")
		wg.Wait()
		s.logs(`"result":"timeout","hop":"agent"`)
		s.metricIs("kegress_tunnel_up", 0)
		server.Agent().Signal(syscall.SIGCONT)
		s.goes(lab.ViaTunnel, client.SOCKS5, client.Echo, somewhere+":7")
	})
}

func TestQuietTargetLivesAndSeesNoProbe(t *testing.T) {
	t.Parallel()
	atOnce(t, generations, func(t *testing.T, version string) {
		port, accepted := countingTarget(t, func(conn net.Conn, line string) {
			time.Sleep(9 * time.Second) // longer than a frozen agent is waited for
			_, _ = io.WriteString(conn, line)
		})
		options := serverOf(t, version, lab.HTTPConnect)
		options.Ports = map[string]string{port: "127.0.0.1:" + port}
		l, server := labtest.Start(t, options)
		s := startSidecar(t, subject.At(l, server), "serve", subject.Settings{})
		conn := labtest.Must(client.Open(client.SOCKS5, s.Address, somewhere+":"+port))(t)
		defer conn.Close()
		labtest.Check(t, client.Exchange(conn, "think\n", "think\n"))
		if dials := l.Journal.Find(lab.AgentDial, ""); accepted.Load() != 1 || len(dials) != 1 {
			t.Errorf("the target saw %d connections, and the agent dialled %q", accepted.Load(), dials)
		}
	})
}

// Each sidecar has the name in its cache, and has not met the lack of an agent yet.
func TestFirstLoginAfterTheAgentStopsFallsBack(t *testing.T) {
	t.Parallel()
	atOnce(t, generations, func(t *testing.T, version string) {
		options := serverOf(t, version, lab.HTTPConnect)
		l, server := labtest.Start(t, options)
		options.UDS = true
		local := labtest.Must(l.StartTunnel(options))(t)
		near, far := subject.At(l, server), subject.At(l, server)
		far.Address = labtest.Must(l.StartLink(60*time.Millisecond, server.Address))(t).Address
		target := "dc.shared.test:" + l.DirectPort(lab.LDAP)
		var sidecars []sidecar
		for _, place := range []subject.Place{near, near, far, subject.At(l, local)} {
			s := startSidecar(t, place, oauthSidecar+" --konnectivity-uds={uds}", subject.Settings{})
			s.goes(lab.ViaTunnel, client.SOCKS5, client.LDAP, target)
			sidecars = append(sidecars, s)
		}
		labtest.Check(t, errors.Join(server.StopAgent(), local.StopAgent()))
		for _, s := range sidecars {
			s.goes(lab.ViaDirect, client.SOCKS5, client.LDAP, target)
			s.logs(`"route":"direct"`, `"fallback":true`, `"result":"ok"`)
			s.metricIs("kegress_fallbacks_total", 1)
			s.metricIs("kegress_tunnel_up", 0)
		}
	})
}
