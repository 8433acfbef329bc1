package integration

import (
	"crypto/rand"
	"errors"
	"net"
	"syscall"
	"testing"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// eachCarrier runs test on plain Konnectivity and on the gateway, for which flag is the sidecar's.
func eachCarrier(t *testing.T, test func(t *testing.T, place subject.Place, server *lab.Tunnel, flag string)) {
	t.Parallel()
	for name, flag := range map[string]string{"konnectivity": "", "gateway": " --gateway=" + lab.GatewayAddress} {
		t.Run(name, func(t *testing.T) {
			l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
			if flag != "" {
				labtest.Must(l.StartGateways(lab.GatewayAddress))(t)
			}
			test(t, subject.At(l, server), server, flag)
		})
	}
}

func TestForwardedPorts(t *testing.T) {
	eachCarrier(t, func(t *testing.T, place subject.Place, _ *lab.Tunnel, gateway string) {
		visits := []struct {
			target   string
			protocol client.Protocol
			way      lab.Way
		}{
			{"ldap://dc.shared.test", client.StartTLS, lab.ViaTunnel},
			{"ldaps://dc.shared.test:1636", client.LDAPS, lab.ViaTunnel},
			{"https://idp.shared.test:9443", client.HTTPS, lab.ViaTunnelProxy},
			{"idp.shared.test:9443", client.HTTPS, lab.ViaTunnel}, // no list has its port
			{"idp.shared.test:443", client.HTTPS, lab.ViaTunnelProxy},
			{"http://idp.shared.test:8081", client.HTTP, lab.ViaTunnelProxy},
			{"http://idp.corp.test/", client.HTTP, lab.ViaTunnel},
		}
		greeters := []string{"ssh://git.corp.test:22", "https://git.shared.test:22"}
		failing := map[string]string{lab.RefusingAddress + ":7": "refused", "ldap://dc.missing.test": "no-such-host", "ldap://denied.corp.test": "denied"}
		flags, at := "serve --rule=denied.corp.test=deny"+proxyFlags+gateway, map[string]string{}
		forward := func(target string) {
			at[target] = freeAddress(t)
			flags += " --forward=" + at[target] + "=" + target
		}
		for _, v := range visits {
			forward(v.target)
		}
		for _, target := range greeters {
			forward(target)
		}
		for target := range failing {
			forward(target)
		}
		s := startSidecar(t, place, flags, subject.Settings{})
		s.logs("serving")

		for _, v := range visits {
			// The Host field names another server, and must not choose it.
			visit := client.Visit{Protocol: v.protocol, Target: "other.shared.test:80", Token: rand.Text(), Roots: s.lab.OriginCA.Pool}
			conn := dialListener(t, "tcp", at[v.target])
			err := visit.On(conn)
			if _ = conn.Close(); err != nil {
				t.Errorf("%s: %v", v.target, err)
			}
			if got := s.lab.Journal.Find(lab.Arrival, visit.Token); len(got) != 1 || got[0].Way != v.way {
				t.Errorf("%s arrived as %q, want once by %s", v.target, got, v.way)
			}
		}
		if got := s.lab.Journal.Find(lab.Proxied, "http://"); len(got) != 1 || got[0].Subject != "http://idp.shared.test:8081/" {
			t.Errorf("the proxy's plain requests: %q", got)
		}
		s.logs(`"front":"forward"`, `"target":"dc.shared.test:1636"`, `"class":"ldap"`)
		if gateway != "" {
			s.logs(`"front":"forward"`, `"carrier":"gateway"`)
		}
		for i, way := range []lab.Way{lab.ViaTunnel, lab.ViaTunnelProxy} {
			conn := dialListener(t, "tcp", at[greeters[i]])
			labtest.Check(t, errors.Join(client.Exchange(conn, "", lab.Greeting), client.Exchange(conn, "way x\n", string(way)+"\n")))
		}
		for target, result := range failing {
			conn, err := net.DialTimeout("tcp", at[target], patience) // the reset can come this early
			if err == nil {
				err = readFailure(t, conn, "")
			}
			if !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("%s: %v, want a reset", target, err)
			}
			s.logs(`"front":"forward"`, `"result":"`+result)
		}
	})
}
