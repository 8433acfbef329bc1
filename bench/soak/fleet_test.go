//go:build soak

package soak

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

// fleetFaults each take one server or agent, another at each turn. Logins must work meanwhile.
func (s *soak) fleetFaults(fleet *lab.Tunnel) []fault {
	turn := 0
	server := func() *lab.Replica { return fleet.Servers[turn%len(fleet.Servers)] }
	agent := func() *lab.Agent { return fleet.Agents[turn%len(fleet.Agents)] }
	loggingIn := func(name string, begin, end func() error) fault {
		return fault{name, func() error {
			turn++
			if err := errors.Join(begin(), s.logins()); err != nil {
				return fmt.Errorf("with a %s: %w", name, err)
			}
			return nil
		}, end}
	}
	return []fault{
		loggingIn("new server", func() error { return server().ReplaceWithoutAgents() }, func() error { return server().Start() }),
		loggingIn("stopped agent", func() error { return agent().Stop() }, func() error { return agent().Start() }),
		loggingIn("frozen agent that wakes", func() error { return agent().Freeze() }, func() error { return agent().Thaw() }),
		loggingIn("frozen agent that is replaced", func() error { return agent().Freeze() }, func() error { return agent().Replace() }),
	}
}

// logins makes some at once, each to a name that is not cached.
func (s *soak) logins() error {
	errs := make([]error, 12)
	var wg sync.WaitGroup
	for i := range errs {
		kind := []client.Visit{{Protocol: client.HTTPS, Target: "443"}, {Protocol: client.LDAPS, Target: "636"}, {Protocol: client.StartTLS, Target: "389"}}[i%3]
		kind.Roots, kind.Target = s.lab.OriginCA.Pool, fmt.Sprintf("idp%d.%s:%s", time.Now().UnixNano(), lab.ClusterZone, kind.Target)
		wg.Go(func() { errs[i] = kind.Through(client.SOCKS5, s.proxy.Address) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
