package conformance

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// How soon after a fault has ended new connections must work.
const (
	// contractRecovery leaves room for any proxy's back-off and negative caches.
	contractRecovery = time.Minute
	kegressRecovery  = 2 * time.Second
)

// stopAgent and signalAgent take attached gateways with it, as the loss of the workers does.
func stopAgent(t *T) {
	if t.gatewayAt == lab.Attached {
		t.gateway.Kill()
	}
	t.ok(t.tunnel.StopAgent(), "the agent to stop")
}

// startAgent brings them back. Until a gateway has, a session waits its 60 s for the old one.
func startAgent(t *T) error {
	if t.gatewayAt == lab.Attached {
		t.startGateway()
	}
	return t.tunnel.StartAgent()
}

func signalAgent(t *T, sig syscall.Signal) {
	if t.tunnel.Agent().Signal(sig); t.gatewayAt == lab.Attached {
		t.gateway.Signal(sig)
	}
}

// behindLink puts a relay between the proxy and these servers, or the case's own.
func behindLink(t *T, servers ...string) {
	var err error
	t.link, err = t.lab.StartLink(0, append(servers, t.place.Address)...)
	t.ok(err, "a link")
	t.place.Address = t.link.Address
}

// outage is a part of the lab that dies and returns.
type outage struct {
	id, phrase string
	status     int
	// begin and end act on the lab; visit is one that needs the part.
	begin, end func(*T) error
	visit      func(*T) (lab.Way, client.Visit)
}

func outages() []outage {
	stop := func(s *lab.Server) error {
		s.Stop()
		return nil
	}
	byAddress := func(t *T) (lab.Way, client.Visit) { return lab.ViaTunnel, t.newVisit(client.Echo, "127.77.1.1:7") }
	return []outage{
		{"agent", "konnectivity: no agent", 503, func(t *T) error { stopAgent(t); return nil }, startAgent, byAddress},
		{"server", "konnectivity: unreachable", 503, func(t *T) error { t.tunnel.StopServer(); return nil }, func(t *T) error { return t.tunnel.StartServer() }, byAddress},
		{"link", "konnectivity: unreachable", 503, func(t *T) error { return t.link.DropPackets(true) }, func(t *T) error { return t.link.DropPackets(false) }, byAddress},
		{"dns", "dns: lookup failed", 502, func(t *T) error { return stop(t.lab.DNS.Server) }, func(t *T) error { return t.lab.DNS.Start() }, func(t *T) (lab.Way, client.Visit) {
			return lab.ViaTunnel, t.newVisit(client.Echo, t.token()+lab.ClusterZone+":7")
		}},
		{"proxy", "customer-proxy: refused", 502, func(t *T) error { return stop(t.lab.Proxy.Server) }, func(t *T) error { return t.lab.Proxy.Start() }, func(t *T) (lab.Way, client.Visit) {
			return lab.ViaTunnelProxy, t.newVisit(client.Echo, t.public("7"))
		}},
		{"api-server", "kube-api: lookup failed", 502, func(t *T) error { return stop(t.lab.API.Server) }, func(t *T) error { return t.lab.API.Start() }, func(t *T) (lab.Way, client.Visit) {
			name := t.token()
			t.lab.API.Set(lab.ServiceNamespace, name[:len(name)-1], lab.ServiceSpec{ClusterIP: "127.77.1.1"})
			return lab.ViaTunnel, t.newVisit(client.Echo, name+lab.ServiceNamespace+".svc:7")
		}},
	}
}

// underLoad keeps a few clients busy with visit until the returned function is called.
func (t *T) underLoad(visit func(*T) (lab.Way, client.Visit)) (stop func()) {
	done := make(chan struct{})
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			for range 2000 {
				_, v := visit(t)
				_ = v.Through(t.front, t.proxy.Address) // failures are the point
				select {
				case <-done:
					return
				case <-time.After(30 * time.Millisecond):
				}
			}
		})
	}
	stop = sync.OnceFunc(func() {
		close(done)
		wg.Wait()
	})
	t.cleanups = append(t.cleanups, stop)
	return stop
}

// runUnderLoad takes a part away under load and brings it back. It returns how a visit failed meanwhile.
func (o outage) runUnderLoad(t *T, recovery time.Duration) error {
	t.ok(t.try(o.visit(t)), "a visit to work at first")
	defer t.underLoad(o.visit)()
	time.Sleep(100 * time.Millisecond)
	t.ok(o.begin(t), "the outage to begin")
	_, v := o.visit(t)
	failure := t.fails(v.Protocol, v.Target)
	t.ok(o.end(t), "the outage to end")
	t.eventually(recovery, "new connections to work", func() error { return t.try(o.visit(t)) })
	return failure
}

func outageCases() (cases []Case) {
	for _, o := range outages() {
		recovers := check("faults/"+o.id+"-returns", Contract, "Connections fail while the "+o.id+" is out, and work within a minute of its return.", func(t *T) {
			_ = o.runUnderLoad(t, contractRecovery)
		}).alone(ownLab)
		clean := check("faults/"+o.id+"-named", Choice, "That failure is named, connections work within 2 s of its end, and descriptors and goroutines are back at their baseline.", func(t *T) {
			before := t.baseline()
			t.refused(o.runUnderLoad(t, kegressRecovery), o.status, o.phrase, 0)
			t.backTo(before)
		}).alone(ownLab).flags("--admin-address={admin} --idle-timeout=1s")
		switch o.id {
		case "link":
			throughLink := func(t *T) { behindLink(t) }
			recovers, clean = recovers.after(throughLink), clean.after(throughLink)
		case "proxy":
			recovers = recovers.needing("{https_proxy}")
		case "api-server":
			recovers = recovers.needing("{kubeconfig}")
		}
		cases = append(cases, recovers, clean)
	}
	return cases
}

func lateStart(id string, level Level, reason string, recovery time.Duration) Case {
	return check("faults/"+id, level, reason, func(t *T) {
		_ = t.fails(client.Echo, t.name()+":7")
		t.ok(errors.Join(t.lab.API.Start(), t.lab.DNS.Start(), t.tunnel.StartAgent()), "them to start")
		t.eventually(recovery, "new connections to work", func() error { return t.tryReach(t.name()) })
	}).alone(ownLab).after(func(t *T) {
		stopAgent(t)
		t.lab.API.Stop()
		t.lab.DNS.Stop()
	})
}

func faultCases() []Case {
	named := func(id, reason, host string, status int, phrase string, code int) []Case {
		return check("faults/"+id, Choice, reason, func(t *T) { t.refused(t.failsWeb(host), status, phrase, code) }).on(client.Fronts...)
	}
	return slices.Concat(
		outageCases(), fallbackCases(),
		named("refused", "A refused connection is named.", lab.RefusingAddress, http.StatusBadGateway, "target: refused", 5),
		named("timeout", "A target that never answers is named.", lab.SilentAddress, http.StatusGatewayTimeout, "target: timeout", 6),
		named("no-such-host", "An unknown name is named.", "a.svc", http.StatusBadGateway, "dns: no such host", 4),
		check("faults/no-agent", Choice, "The lack of an agent is named, also when DNS meets it first.", func(t *T) {
			t.refused(t.failsWeb(t.name()), http.StatusServiceUnavailable, "konnectivity: no agent", 3)
			_, port := t.web()
			t.worksWithAgent(t.name() + ":" + port)
		}).alone(ownLab).after(stopAgent).on(client.SOCKS5, client.Forward),
		[]Case{
			check("faults/dead-spares", Choice, "Connections that died with the server are replaced unseen.", func(t *T) {
				t.ok(together(8, func(int) error { return t.tryReach(t.name()) }), "streams at first")
				t.tunnel.StopServer()
				t.ok(t.tunnel.StartServer(), "the server to restart")
				t.reach("again." + t.name())
			}).alone(ownLab),
			check("faults/replica-without-agent", Choice, "A server replica without an agent is passed over unseen.", func(t *T) {
				for range 20 {
					t.reach(t.name())
				}
			}).after(func(t *T) {
				behindLink(t, t.startTunnel(lab.TunnelOptions{NoAgent: true}).Address)
			}),
			check("faults/broken-stream", Choice, "A stream that dies with the server is reset, not ended as if whole.", func(t *T) {
				conn, _ := t.echoing()
				if t.tunnel.StopServer(); t.gateway != nil { // it would wait for another server
					t.startGateway()
					t.ok(t.tunnel.StartServer(), "a new server")
				}
				t.isReset(conn)
			}).alone(ownLab),
			check("faults/frozen-agent", Choice, "An agent that does not answer is named, also when DNS meets it first.", func(t *T) {
				signalAgent(t, syscall.SIGSTOP)
				t.refused(t.fails(client.Echo, t.name()+":7"), http.StatusGatewayTimeout, "agent: timeout", 0)
				signalAgent(t, syscall.SIGCONT)
				t.reach("127.77.1.1")
			}).alone(ownLab),
			check("faults/wrong-mode", Choice, "A server in the other mode is named.", func(t *T) {
				err := t.fails(client.Echo, "127.77.1.1:7")
				refusal, _ := errors.AsType[*client.Refusal](err)
				t.want(refusal != nil && strings.HasPrefix(refusal.Reason, "konnectivity"), "konnectivity as the hop", "%v", err)
				t.place.Mode = t.runner.Mode
				t.useProxy(subject.Settings{}, ownProcess)
				t.reach("127.77.1.1")
			}).needing("{mode}").after(func(t *T) { t.place.Mode = lab.Modes[1-slices.Index(lab.Modes, t.place.Mode)] }),
			check("faults/silent-api-server", Choice, "An API server that never answers does not use up every dial's time.", func(t *T) {
				t.ok(t.lab.API.DropPackets(true), "a silent API server")
				for _, zone := range []string{"test", "example"} {
					t.reach(t.host(zone))
				}
			}).by(client.SOCKS5).flags("--dial-timeout=5s").alone(ownLab),
			lateStart("late-start", Contract, "The proxy starts before the API server, DNS and the agent, and finds them within a minute of their start.", contractRecovery),
			lateStart("late-start-prompt", Choice, "It finds them within 2 s.", kegressRecovery),
		},
		check("faults/client-leaves", Choice, "A client that leaves cancels its dial.", func(t *T) {
			conn := t.dial()
			address := net.JoinHostPort(lab.SilentAddress, "8081")
			t.send(conn, map[client.Front]string{
				client.SOCKS5:  client.SOCKSGreeting + client.Request(client.SOCKS5, address),
				client.Connect: client.Request(client.Connect, address),
				client.Forward: fmt.Sprintf("GET http://%s/ HTTP/1.1\r\nHost: x\r\n\r\n", address),
			}[t.front])
			time.Sleep(300 * time.Millisecond)
			_ = conn.Close()
			t.logged(address, `"result":"canceled"`)
		}).ofKegress().alone(ownProcess).on(client.Fronts...),
	)
}

func fallbackCases() []Case {
	fallback := subject.Settings{Fallback: true, Proxy: subject.ProxyUnset}
	return []Case{
		check("faults/fallback", Contract, "With fallback, streams leave directly while there is no agent.", func(t *T) {
			t.goes(lab.ViaDirect, client.LDAP, t.anywhere(lab.SharedZone, lab.LDAP))
		}).by(client.SOCKS5).with(fallback).alone(ownLab).after(stopAgent),
		check("faults/fallback-ends", Choice, "The tunnel is used again as soon as an agent is back, kept HTTP connections or not.", func(t *T) {
			target := t.anywhere(lab.SharedZone, lab.HTTP)
			conn, token := t.dial(), t.token()
			t.send(conn, fmt.Sprintf("POST http://%s/ HTTP/1.1\r\nHost: x\r\n%s: %s\r\n%s\r\nContent-Length: 2\r\n\r\nok", target, lab.TokenField, token, do("checksum")))
			got := t.body(t.response(conn, http.MethodPost))
			t.want(strings.HasPrefix(got, "2 bytes"), "the body to survive the fallback", "%s", got)
			t.ok(t.cameBy(lab.ViaDirect, token), "it to arrive directly")
			t.ok(t.tunnel.StartAgent(), "the agent to start")
			t.goes(lab.ViaTunnel, client.HTTP, target)
		}).by(client.Forward).with(fallback).alone(ownLab).after(stopAgent),
		check("faults/fallback-frozen-agent", Choice, "An agent that does not answer counts as none.", func(t *T) {
			signalAgent(t, syscall.SIGSTOP)
			t.goes(lab.ViaDirect, client.Echo, t.anywhere(lab.SharedZone, lab.Raw))
		}).by(client.SOCKS5).with(fallback).alone(ownLab),
		check("faults/fallback-keeps-proxy", Choice, "A fallback still goes through the customer's proxy.", func(t *T) {
			t.tunnel.StopServer()
			t.goes(lab.ViaDirectProxy, client.HTTPS, t.anywhere(lab.SharedZone, lab.HTTPS))
		}).with(subject.Settings{Fallback: true, Proxy: subject.ProxyShared}).alone(ownLab),
		check("faults/fallback-not-on-refusal", Contract, "A refused port does not mean that the tunnel is down.", func(t *T) {
			t.goes(lab.ViaTunnel, client.Echo, "open."+t.anywhere(lab.SharedZone, lab.Raw))
			t.lab.DNS.Set(t.host(lab.SharedZone), lab.Record{Addrs: []string{lab.RefusingAddress}, TTL: 30})
			_ = t.fails(client.Echo, t.anywhere(lab.SharedZone, lab.Raw))
		}).by(client.SOCKS5).with(fallback),
		check("faults/fallback-not-on-denial", Contract, "One name that the data plane denies does not take other streams off the tunnel.", func(t *T) {
			_ = t.newVisit(client.Echo, t.anywhere(lab.MgmtZone, lab.Raw)).Through(t.front, t.proxy.Address)
			t.goes(lab.ViaTunnel, client.Echo, t.anywhere(lab.SharedZone, lab.Raw))
		}).by(client.SOCKS5).with(fallback).alone(ownProcess),
		check("faults/fallback-not-on-bad-certificate", Choice, "A rejected certificate is named, and is no reason to fall back.", func(t *T) {
			t.refused(t.fails(client.Echo, t.anywhere(lab.SharedZone, lab.Raw)), http.StatusBadGateway, "konnectivity: tls failure", 0)
			t.useProxy(fallback, ownProcess) // with the lab's certificate
			t.goes(lab.ViaTunnel, client.Echo, t.anywhere(lab.SharedZone, lab.Raw))
		}).with(fallback).ofKegress().after(func(t *T) {
			prefix := t.lab.Path(t.id)
			t.ok(t.lab.OriginCA.Issue("stranger").Write(prefix), "a certificate")
			t.flags = "--tls-cert-path=" + prefix + ".crt --tls-key-path=" + prefix + ".key"
		}),
		check("faults/fallback-deny", Choice, "A fallback does not reach the pod's own loopback.", func(t *T) {
			t.refused(t.fails(client.Echo, t.anywhere(lab.SharedZone, lab.Raw)), http.StatusForbidden, "denied", 0)
			t.worksWithAgent(t.anywhere(lab.SharedZone, lab.HTTPS))
		}).with(fallback).flags("--direct-deny=default").alone(ownLab).after(stopAgent),
	}
}
