package load

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// RoundTrips names the scenario that counts what a login costs at a distance.
const RoundTrips = "round-trips"

const (
	// distance is so long that all else in a login adds less than half of it.
	distance = 200 * time.Millisecond
	// quietTime outlasts the names' TTL and each proxy's idle timeouts, which are 30 s.
	quietTime = 70 * time.Second
	// settling lets a proxy that has just started prepare what it will.
	settling = 3 * time.Second
)

type farLogin struct {
	name     string
	front    client.Front
	protocol client.Protocol
	target   string
	way      lab.Way
}

// OIDC stands for LDAPS too: both are one handshake and one exchange.
var farLogins = []farLogin{
	{"OIDC", client.Connect, client.HTTPS, "idp." + lab.ClusterZone + ":443", lab.ViaTunnel},
	{"OIDC by the proxy", client.Connect, client.HTTPS, "idp." + lab.PublicZone + ":443", lab.ViaTunnelProxy},
	{"plain LDAP", client.SOCKS5, client.LDAP, "dc." + lab.ClusterZone + ":389", lab.ViaTunnel},
}

// roundTrips gives each kind of login a proxy of its own, so that none finds what another has left.
func (c contender) roundTrips(o Options) ([]figure, error) {
	o.RTT = distance
	return c.onOwnTunnel(o, lab.TunnelOptions{}, func(tunnel *lab.Tunnel, _ *subject.Running) (figures []figure, _ error) {
		logins := slices.DeleteFunc(slices.Clone(farLogins), func(login farLogin) bool { return c.subject.Lacks(login.front) != "" })
		var proxies []*subject.Running
		for range logins {
			running, err := c.subject.Start(subject.At(c.place.Lab, tunnel), settingsFor(lab.ViaTunnel, o))
			if err != nil {
				return nil, err
			}
			defer running.Stop()
			proxies = append(proxies, running)
		}
		for _, when := range []struct {
			name  string
			pause time.Duration
		}{{"first", settling}, {"again", 0}, {"after a quiet time", quietTime}} {
			time.Sleep(when.pause)
			for i, login := range logins {
				took, err := c.timeLogin(proxies[i], login)
				if err != nil {
					return nil, fmt.Errorf("%s, %s: %w", login.name, when.name, err)
				}
				figures = append(figures, figure{login.name + ", " + when.name, count, math.Round(10*float64(took)/float64(distance)) / 10})
			}
		}
		return figures, nil
	})
}

func (c contender) timeLogin(running *subject.Running, login farLogin) (time.Duration, error) {
	visit := client.Visit{Protocol: login.protocol, Target: login.target, Roots: c.place.Lab.OriginCA.Pool}
	before := c.place.Lab.Connections(login.way)
	start := time.Now()
	err := visit.Through(login.front, running.Endpoints[login.front].Address)
	took := time.Since(start)
	if err == nil && c.place.Lab.Connections(login.way) == before {
		err = fmt.Errorf("it did not come by %s", login.way)
	}
	return took, err
}
